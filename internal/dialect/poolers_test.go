package dialect

import (
	"errors"
	"fmt"
	"testing"

	"github.com/sijms/go-ora/v2/network"
	"github.com/stretchr/testify/assert"
)

func TestClassifyDialRecognizesSessionLimitWithUnusualCode(t *testing.T) {
	for name, err := range map[string]error{
		"Supavisor":               pgError{"XX000", "FATAL", "Max client connections reached"},
		"Supavisor, session mode": pgError{"XX000", "FATAL", "MaxClientsInSessionMode: max clients reached"},
		"as text":                 errors.New("FATAL: Max client connections reached (SQLSTATE XX000)"),
		"a rejected connection":   pgError{"08004", "ERROR", "too many connections for this route"},
		"a configured limit":      pgError{"53400", "FATAL", "connection limit exceeded"},
		"MySQL's unknown error":   errors.New("Error 1105 (HY000): too many connections"),
		"Oracle's listener":       network.NewOracleError(12518),
		"Azure's elastic pool":    mssqlErr{10936, ""},
	} {
		class, _ := Default.ClassifyDial(fmt.Errorf("failed to connect: %w", err))
		assert.Equal(t, TooManySessions, class, name)
	}
}

func TestClassifyDialKeepsOtherFailuresApartFromSessionLimits(t *testing.T) {
	for err, expected := range map[error]Class{
		pgError{"28000", "FATAL", "too many failed login attempts"}:             LoginRefused,
		pgError{"57P03", "FATAL", "the database system is starting up"}:         Dead,
		errors.New("Error 9001 (HY000): Max connect timeout reached (10000ms)"): Ordinary,
	} {
		class, _ := Default.ClassifyDial(err)
		assert.Equal(t, expected, class, err)
	}
}

func TestClassifyRecognizesShutdownWithUnusualCodeOrSeverity(t *testing.T) {
	assertClasses(t, Default, map[Class][]error{
		Suspect:  {pgError{"57P01", "ERROR", "ERROR: server is shutting down (SQLSTATE 57P01)"}},
		Dead:     {network.NewOracleError(1014)},
		Ordinary: {pgError{"P0001", "ERROR", "server is shutting down"}, pgError{"P0001", "ERROR", "too many clients"}},
	})
	assertClasses(t, LookupByName("mysql"), map[Class][]error{
		Dead: {errors.New("Error 3032 (HY000): The server is currently in offline mode")},
	})
}
