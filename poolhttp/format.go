package poolhttp

import (
	"fmt"
	"strings"
	"time"

	"github.com/pool/pool/internal/redact"
)

// formatError returns an error's text on one line and without passwords, for use inside a sentence.
func formatError(text string) string {
	text = strings.Join(strings.Fields(redact.Text(text)), " ")
	return strings.TrimSuffix(strings.TrimPrefix(text, "pool: "), ".")
}

func formatCount(count int, noun string) string {
	if count != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", count, noun)
}

func formatAge(age time.Duration) string {
	if age < time.Second {
		return "just now"
	}
	return fmt.Sprintf("%v ago", roundDuration(age))
}

// roundDuration keeps the precision with which the page's figures show the same duration.
func roundDuration(d time.Duration) time.Duration {
	switch {
	case d < time.Millisecond:
		return d.Round(time.Microsecond)
	case d < time.Second:
		return d.Round(time.Millisecond)
	case d < 10*time.Second:
		return d.Round(100 * time.Millisecond)
	}
	return d.Round(time.Second)
}
