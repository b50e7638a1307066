package monitoring

import (
	"encoding/json"
	"flag"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/pool/pool/integration/internal/servers"
	"github.com/pool/pool/internal/testutil/oracletest"
)

const rulesPath = "../../poolprom/alerts.yml"

var runsPrometheus = flag.Bool("prometheus", false,
	"run the alerting rules on a real Prometheus, which takes 6 minutes")

func TestAlertRulesPassPromtoolTests(t *testing.T) {
	promtool := findProgram(t, "promtool", "prometheus")
	commands := [][]string{{"check", "rules", rulesPath}, {"test", "rules", "../../poolprom/alerts_test.yml"}}
	for _, args := range commands {
		output, err := exec.Command(promtool, args...).CombinedOutput()
		assert.NoError(t, err, "%s", output)
	}
}

// promtool's input series are written by hand, so its tests would pass after a metric is renamed.
func TestAlertRulesReferToExportedMetricsAndRunbookEntries(t *testing.T) {
	rules, err := os.ReadFile(rulesPath)
	require.NoError(t, err)
	runbook, err := os.ReadFile("../../docs/alerts.md")
	require.NoError(t, err)
	metrics := startExample(t, buildExample(t), nil).getPath(t, "/metrics") + getClusterMetrics(t)

	metricNames := regexp.MustCompile(`\b(?:go_sql|sql_pool)_\w+`).FindAllString(string(rules)+string(runbook), -1)
	require.NotEmpty(t, metricNames)
	for _, name := range metricNames {
		assert.True(t, strings.Contains(metrics, "\n"+name+"{"), "%s is not exported", name)
	}
	alerts := regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(string(rules), -1)
	require.NotEmpty(t, alerts)
	for _, alert := range alerts {
		assert.Contains(t, string(runbook), "\n## "+alert[1]+"\n")
		assert.Contains(t, string(rules), "docs/alerts.md#"+strings.ToLower(alert[1])+"\n")
	}
}

// deployment is the example with its own fake Oracle server, behind a proxy.
type deployment struct {
	example
	database *oracletest.Server
	proxy    *servers.Proxy
	dsnFile  string
}

func startDeployment(t *testing.T, program string, env []string) deployment {
	d := deployment{database: oracletest.Start(t), dsnFile: filepath.Join(t.TempDir(), "dsn")}
	d.setQueryLatency(0)
	databaseURL, err := url.Parse(d.database.URL())
	require.NoError(t, err)
	d.proxy = servers.NewProxy(t, databaseURL.Host)
	d.writeDSN(t, oracletest.Password)
	d.example = startExample(t, program, env, "-dsn-file", d.dsnFile)
	d.startClients(t, "/employees", 1, 500*time.Millisecond)
	d.startClients(t, "/ready", 1, 10*time.Second)
	return d
}

func (d deployment) writeDSN(t *testing.T, password string) {
	dsn, err := url.Parse(d.database.URLWithPassword(password))
	require.NoError(t, err)
	dsn.Host = d.proxy.Addr()
	require.NoError(t, os.WriteFile(d.dsnFile, []byte(dsn.String()), 0o600))
}

func (d deployment) setQueryLatency(latency time.Duration) {
	d.database.Handle("from EMPLOYEE", func(s oracletest.Statement) oracletest.Result {
		time.Sleep(latency)
		if strings.Contains(s.Text, "count(*)") {
			return oracletest.OneValue(oracletest.Number(1))
		}
		return oracletest.Result{
			Columns: []string{"ID", "NAME"},
			Rows:    [][]oracletest.Value{{oracletest.Number(7), oracletest.Text("Ada")}},
		}
	})
}

// A scenario is a fault, and what an operator must see. The patterns are regular expressions.
type scenario struct {
	name           string
	env            []string
	causeFault     func(*testing.T, deployment)
	expectedAlerts []string
	pagePattern    string
	logPattern     string
}

var scenarios = []scenario{
	{name: "none", causeFault: func(*testing.T, deployment) {}, pagePattern: "responding", logPattern: "headcount"},
	{
		name: "leak",
		causeFault: func(t *testing.T, d deployment) {
			for range 4 {
				d.getPath(t, "/leak")
			}
		},
		expectedAlerts: []string{"PoolConnectionLeak"},
		pagePattern:    "Possible leak: 4 of 10", logPattern: "connection leak.*getFirstEmployee",
	},
	{
		name: "pile-up",
		causeFault: func(t *testing.T, d deployment) {
			d.setQueryLatency(2 * time.Second)
			d.startClients(t, "/employees", 30, 100*time.Millisecond)
		},
		expectedAlerts: []string{"PoolExhausted", "PoolSlowWaits"},
		pagePattern:    "Statements are running", logPattern: "full pool.*from EMPLOYEE",
	},
	{
		name: "slow-waits",
		env:  []string{"EMPLOYEES_MAX_WAIT=4s"},
		causeFault: func(t *testing.T, d deployment) {
			d.setQueryLatency(300 * time.Millisecond)
			d.startClients(t, "/employees", 30, 100*time.Millisecond)
		},
		expectedAlerts: []string{"PoolSlowWaits"}, pagePattern: "The pool is (full|exhausted)",
	},
	{
		name:           "outage",
		causeFault:     func(_ *testing.T, d deployment) { d.proxy.Close() },
		expectedAlerts: []string{"PoolDialsFailing"},
		pagePattern:    "dials are failing.*connection refused", logPattern: "pool: .*connection refused",
	},
	{
		name:       "unresponsive",
		causeFault: func(t *testing.T, d deployment) { require.NoError(t, d.proxy.SetLatency(time.Hour)) },
		// go-ora never returns from the statement that was in progress, and new callers wait for dials.
		expectedAlerts: []string{"PoolDialsFailing", "PoolConnectionLeak", "PoolSlowWaits"},
		pagePattern:    "dials are failing", logPattern: "pool: cannot open connections",
	},
	{
		name: "churn",
		causeFault: func(t *testing.T, d deployment) {
			repeatUntilTestEnds(t, 2*time.Second, func() { d.database.Inject(oracletest.Reset()) })
		},
		expectedAlerts: []string{"PoolConnectionChurn"}, pagePattern: "closed.*dead",
	},
	{
		name: "bad-rotation",
		causeFault: func(t *testing.T, d deployment) {
			d.writeDSN(t, "mistyped-secret")
			require.NoError(t, d.Signal(syscall.SIGHUP))
		},
		expectedAlerts: []string{"PoolRotationFailed"},
		pagePattern:    "rotation failed.*ORA-01017", logPattern: "rotation failed.*ORA-01017",
	},
	{
		name: "missed-rotation",
		causeFault: func(_ *testing.T, d deployment) {
			d.database.SetPassword("secret2")
			d.database.Inject(oracletest.Reset())
		},
		expectedAlerts: []string{"PoolDialsFailing"},
		pagePattern:    "dials are failing.*ORA-01017", logPattern: "pool: .*ORA-01017",
	},
}

func TestEachFaultInExampleFiresItsAlertsOnRealPrometheus(t *testing.T) {
	if !*runsPrometheus {
		t.Skip("pass -prometheus to run this test")
	}
	const faultDuration = 5*time.Minute + 30*time.Second // PoolConnectionLeak is the last to fire, after 5m.
	program, deployments := buildExample(t), map[string]deployment{}
	for _, s := range scenarios {
		deployments[s.name] = startDeployment(t, program, s.env)
	}
	prometheusURL := startPrometheus(t, deployments)
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Len(t, queryLabel(t, prometheusURL, "up == 1", "instance"), len(scenarios))
	}, startTimeout, time.Second)

	for _, s := range scenarios {
		s.causeFault(t, deployments[s.name])
	}
	time.Sleep(faultDuration)

	for _, s := range scenarios {
		t.Run(s.name, func(t *testing.T) {
			d := deployments[s.name]
			everFired := fmt.Sprintf(`max_over_time(ALERTS{alertstate="firing", fault=%q}[1h])`, s.name)
			assert.ElementsMatch(t, s.expectedAlerts, queryLabel(t, prometheusURL, everFired, "alertname"))

			log := d.readLog()
			t.Logf("log:\n%.3000s", log)
			assert.Regexp(t, s.logPattern, log)

			b := openPage(t, d.debugURL)
			b.waitForText(".reason", s.pagePattern)
			b.saveScreenshot(s.name)
			assert.NotRegexp(t, "secret|"+oracletest.Password, log+b.getTexts("body")[0])
			t.Logf("page: %s", b.getTexts(".reason")[0])
		})
	}
}

func startPrometheus(t *testing.T, deployments map[string]deployment) (baseURL string) {
	rules, err := filepath.Abs(rulesPath)
	require.NoError(t, err)
	var config strings.Builder
	fmt.Fprintf(&config, "global: {scrape_interval: 5s, evaluation_interval: 5s}\nrule_files: [%q]\n", rules)
	config.WriteString("scrape_configs:\n- job_name: webservice\n  static_configs:\n")
	for fault, d := range deployments {
		fmt.Fprintf(&config, "  - {targets: [%q], labels: {fault: %q}}\n", d.addr, fault)
	}
	configPath := filepath.Join(t.TempDir(), "prometheus.yml")
	require.NoError(t, os.WriteFile(configPath, []byte(config.String()), 0o600))
	p := startProcess(t, findProgram(t, "prometheus", "prometheus"), nil,
		"--config.file="+configPath, "--storage.tsdb.path=data", "--web.listen-address=127.0.0.1:0")
	return "http://" + p.waitForLog(t, `"Listening on".* address=(127\.0\.0\.1:\d+)\s`)[0]
}

// queryLabel returns the value of label in each series that query selects.
func queryLabel(t require.TestingT, prometheusURL, query, label string) (values []string) {
	body, err := getBody(prometheusURL + "/api/v1/query?query=" + url.QueryEscape(query))
	require.NoError(t, err)
	var response struct {
		Status string
		Data   struct {
			Result []struct{ Metric map[string]string }
		}
	}
	require.NoError(t, json.Unmarshal(body, &response), "%s", body)
	require.Equal(t, "success", response.Status, "%s", body)
	for _, series := range response.Data.Result {
		values = append(values, series.Metric[label])
	}
	return values
}
