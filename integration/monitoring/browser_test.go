package monitoring

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const browserTimeout = 60 * time.Second

var screenshotDirectory = flag.String("screenshots", "", "write screenshots of the debug page to this `directory`")

// browser is one tab of a headless Chromium.
type browser struct {
	t   *testing.T
	ctx context.Context

	mu          sync.Mutex
	requestURLs []string
	messages    []string // from the console, including exceptions and policy violations
}

func openPage(t *testing.T, url string) *browser {
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(findProgram(t, "chromium", "chromium")),
		chromedp.StartTimeout(browserTimeout), chromedp.WindowSize(1200, 900),
		chromedp.DisableGPU, chromedp.Flag("disable-component-update", true), chromedp.Flag("disable-quic", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // Chromium does not start as root with its sandbox.
	}
	ctx, stopBrowser := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stopBrowser)
	ctx, closeTab := chromedp.NewContext(ctx)
	t.Cleanup(closeTab)

	b := &browser{t: t, ctx: ctx}
	require.NoError(t, chromedp.Listen(ctx, func(event any) {
		if request, ok := event.(*network.EventRequestWillBeSent); ok {
			b.appendRecord(&b.requestURLs, request.Request.URL)
		}
	}))
	messages := chromedp.Console(ctx)
	go func() {
		for message, err := range messages {
			if err != nil {
				return
			}
			b.appendRecord(&b.messages, message.String())
		}
	}()
	runAction(b, chromedp.Navigate(url))
	return b
}

func (b *browser) appendRecord(records *[]string, record string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	*records = append(*records, record)
}

func (b *browser) getRecords() (requestURLs, messages []string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requestURLs, b.messages
}

func runAction[T any](b *browser, action chromedp.Action[T]) T {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, browserTimeout)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(b.t, err)
	return result
}

func (b *browser) evaluateScript[T any](format string, args ...any) T {
	b.t.Helper()
	return runAction(b, chromedp.Evaluate[T](fmt.Sprintf(format, args...)))
}

// getTexts returns the rendered text of each visible element that matches selector. The page orders the
// groups of holders with CSS, so those are sorted by position.
func (b *browser) getTexts(selector string) []string {
	b.t.Helper()
	return b.evaluateScript[[]string](`{
		const getGroupTop = (e) => e.closest(".group")?.getBoundingClientRect().top;
		[...document.querySelectorAll(%q)]
			.filter((e) => e.checkVisibility())
			.sort((a, b) => getGroupTop(a) - getGroupTop(b) || 0)
			.map((e) => e.innerText)
	}`, selector)
}

// getProperty returns a property of the first match of selector. It may be a path or a method call.
func (b *browser) getProperty[T any](selector, property string) T {
	b.t.Helper()
	return b.evaluateScript[T]("document.querySelector(%q).%s", selector, property)
}

// waitForTexts waits until the visible matches of selector have exactly the expected texts.
func (b *browser) waitForTexts(selector string, expected ...string) {
	b.t.Helper()
	b.waitUntil(func(t assert.TestingT) bool {
		return assert.Equal(t, strings.Join(expected, "\n"), strings.Join(b.getTexts(selector), "\n"), selector)
	})
}

// waitForText waits until the text of the first visible match of selector matches pattern.
func (b *browser) waitForText(selector, pattern string) {
	b.t.Helper()
	b.waitUntil(func(t assert.TestingT) bool {
		texts := b.getTexts(selector)
		return assert.NotEmpty(t, texts, selector) && assert.Regexp(t, pattern, texts[0], selector)
	})
}

// waitUntil runs check on the test's goroutine, so that check may call require.
func (b *browser) waitUntil(check func(assert.TestingT) bool) {
	b.t.Helper()
	for deadline := time.Now().Add(browserTimeout); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if check(new(assert.CollectT)) {
			return
		}
	}
	_, messages := b.getRecords()
	require.True(b.t, check(b.t), "console: %q", messages)
}

func (b *browser) waitForNextUpdate() {
	b.t.Helper()
	previous := b.getTexts("#updated")
	b.waitUntil(func(t assert.TestingT) bool { return assert.NotEqual(t, previous, b.getTexts("#updated")) })
}

func (b *browser) clickElement(selector string) {
	b.t.Helper()
	runAction(b, chromedp.Click(chromedp.CSS(selector)))
}

func (b *browser) setDisplay(colorScheme string, width, height int64) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: colorScheme}},
	})
	require.NoError(b.t, err)
	runAction(b, chromedp.EmulateViewport(width, height))
}

// saveScreenshot captures the viewport, if -screenshots is set.
func (b *browser) saveScreenshot(name string) {
	b.t.Helper()
	if *screenshotDirectory != "" {
		image := runAction(b, chromedp.CaptureScreenshot())
		require.NoError(b.t, os.WriteFile(filepath.Join(*screenshotDirectory, name+".png"), image, 0o644))
	}
}

func (b *browser) assertConsoleIsEmpty() {
	b.t.Helper()
	_, messages := b.getRecords()
	assert.Empty(b.t, messages)
}
