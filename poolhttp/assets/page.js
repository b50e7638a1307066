// Polling, and the view of one pool.

const pollIntervalMilliseconds = 1000;
const pollTimeoutMilliseconds = 10_000;
const recentMilliseconds = 60_000;
const maxSampleGapMilliseconds = 10_000; // Browsers delay the timers of a hidden tab.

// The fields of Stats that only increase. The others are shown as state.
const counterNames = [
  "Borrows", "UseDuration", "Waits", "WaitDuration", "Timeouts", "Dials", "DialFailures", "Checks",
  "StatementHits", "StatementMisses", "StatementEvictions", "SessionKeyHits", "SessionKeySwitches",
];

function getCounters(stats) {
  return new Map([
    ...counterNames.map((name) => [name, stats[name]]),
    ...Object.entries(stats.Closes).map(([reason, count]) => [`Closes: ${reason}`, count]),
  ]);
}

function formatStat(name, value) {
  if (typeof value !== "number") return value || "none";
  return /(Duration|Age)$/.test(name) ? formatDuration(value) : formatNumber(value);
}

// formatLastRoundTrip takes the server's time, because the browser's clock may differ.
function formatLastRoundTrip(stats, serverTime) {
  const time = Date.parse(stats.LastRoundTrip);
  if (!(time > 0)) return "never";
  return serverTime - time < 1000 ? "now" : `${formatDuration((serverTime - time) * nanosecondsPerMillisecond)} ago`;
}

class PoolView {
  element = cloneTemplate("pool");
  #samples = [];
  #charts = chartDefinitions.map((definition) => new Chart(definition));
  #holders = new HolderList(this.element);

  constructor() {
    this.#find(".charts").append(...this.#charts.map((chart) => chart.element));
  }

  render(report, time, followsGap) {
    this.#addSample(report.Stats, time, followsGap);
    this.element.dataset.status = report.Status;
    setText(this.#find(".name"), report.Name);
    setText(this.#find(".status"), report.Status);
    setText(this.#find(".reason"), report.Reason);
    for (const chart of this.#charts) chart.render(this.#samples);
    this.#holders.render(report.HolderGroups);

    const baseline = this.#samples.findLast((sample) => time - sample.time >= recentMilliseconds - pollIntervalMilliseconds / 2) ?? this.#samples[0];
    const period = `last ${Math.round((time - baseline.time) / 1000)}s`;
    this.#renderTiles(report, baseline.stats, period, time);
    this.#renderTables(report, baseline.stats, period, time);
  }

  #find(selector) {
    return this.element.querySelector(selector);
  }

  #addSample(stats, time, followsGap) {
    let previous = this.#samples.at(-1);
    // After a restart, or a response from another replica, the history describes a different pool.
    if (previous && (time < previous.time || counterNames.some((name) => stats[name] < previous.stats[name]))) {
      this.#samples = [];
      previous = undefined;
    }
    const getIncrease = (name) => stats[name] - previous.stats[name];
    // Borrows, Timeouts and WaitDuration all increase when a wait ends. Waits increases when it starts.
    const meanWait = previous ? getIncrease("WaitDuration") / Math.max(getIncrease("Borrows") + getIncrease("Timeouts"), 1) : null;
    followsGap ||= previous !== undefined && time - previous.time > maxSampleGapMilliseconds;
    this.#samples.push({ time, stats, meanWait, followsGap });
    this.#samples = this.#samples.filter((sample) => sample.time >= time - historyMilliseconds);
  }

  #renderTiles({ Stats: stats, HolderGroups: groups }, baseline, period, time) {
    const getCounterTile = (label, name) => {
      const increase = stats[name] - baseline[name];
      return { label, value: formatNumber(stats[name]), detail: stats === baseline ? "in total" : `+${formatNumber(increase)} in the ${period}`, isWarning: increase > 0 };
    };
    const limit = stats.SizeLimit < stats.MaxSize ? `limit may rise to ${formatNumber(stats.MaxSize)}` : `peak ${formatNumber(stats.PeakActive)}`;
    const tiles = [
      { label: "Active", value: `${formatNumber(stats.Active)} / ${formatNumber(stats.SizeLimit)}`, detail: limit, isWarning: stats.Active > 0 && stats.Active >= stats.SizeLimit },
      { label: "Waiting", value: formatNumber(stats.Waiting), detail: `${formatNumber(stats.Idle)} idle, ${formatNumber(stats.Opening)} opening`, isWarning: stats.Waiting > 0 },
      { label: "Oldest holder", value: groups.length > 0 ? formatDuration(groups[0].Holders[0].Age) : "none", detail: groups.length > 0 ? `connection ${groups[0].Holders[0].ConnID}` : "", isWarning: groups[0]?.Holders[0].PossibleLeak },
      getCounterTile("Timeouts", "Timeouts"),
      getCounterTile("Failed dials", "DialFailures"),
      { label: "Last round trip", value: formatLastRoundTrip(stats, time), detail: "to the database" },
    ];
    renderList(this.#find(".tiles"), tiles, () => cloneTemplate("tile"), (element, tile) => {
      element.classList.toggle("warning", Boolean(tile.isWarning));
      setText(element.querySelector("dt"), tile.label);
      setText(element.querySelector(".value"), tile.value);
      setText(element.querySelector(".detail"), tile.detail);
    });
  }

  #renderTables({ Stats: stats, Options: options }, baseline, period, time) {
    const baselineCounters = getCounters(baseline);
    setText(this.#find(".period"), stats === baseline ? "" : `In the ${period}`);
    renderTable(this.#find(".counters"), [...getCounters(stats)].map(([name, total]) => {
      const increase = total - (baselineCounters.get(name) ?? 0);
      return { cells: [name, formatStat(name, total), increase > 0 ? `+${formatStat(name, increase)}` : ""], isZero: total === 0 };
    }));
    const state = Object.entries({ ...stats, LastRoundTrip: formatLastRoundTrip(stats, time) })
      .filter(([name]) => name !== "Closes" && !counterNames.includes(name));
    renderTable(this.#find(".state"), state.map(([name, value]) => ({ cells: [name, formatStat(name, value)], isZero: !value })));
    renderTable(this.#find(".options"), options.map((option) => ({ cells: [option.Name, option.Value] })));
  }
}

const main = document.getElementById("pools");
const pollError = document.getElementById("poll-error");
const updatedLabel = document.getElementById("updated");
const pauseButton = document.getElementById("pause");

// The URL keeps the page's path and query, which a proxy in front of the handler may need.
const reportURL = new URL(location.origin + location.pathname + location.search);
reportURL.searchParams.set("format", "json");
document.getElementById("json-link").href = reportURL;

let poolViews = new Map(); // by name
let lastUpdateTime = null;
let isPaused = false;
let hasMissedPoll = false;

function renderReport(report) {
  const time = Date.parse(report.Time);
  poolViews = new Map(report.Pools.map(({ Name }) => [Name, poolViews.get(Name) ?? new PoolView()]));
  const sections = [...poolViews.values()].map((view) => view.element);
  if (sections.length !== main.children.length || sections.some((section, index) => section !== main.children[index])) {
    main.replaceChildren(...sections);
  }
  report.Pools.forEach((pool, index) => {
    sections[index].id = `pool-${index + 1}`;
    poolViews.get(pool.Name).render(pool, time, hasMissedPoll);
  });
  renderList(document.getElementById("pool-links"), report.Pools.length > 1 ? report.Pools : [], () => cloneTemplate("pool-link"), (link, pool, index) => {
    link.href = `#${sections[index].id}`;
    link.dataset.status = pool.Status;
    setText(link, `${pool.Name}: ${pool.Status}`);
  });
  document.getElementById("no-pools").hidden = report.Pools.length > 0;
  const worstStatus = ["unhealthy", "degraded"].find((status) => report.Pools.some((pool) => pool.Status === status));
  document.title = `${worstStatus ? `[${worstStatus}] ` : ""}Connection pools on ${location.host}`;
  lastUpdateTime = time;
  setText(updatedLabel, `Updated ${formatTime(time)}`);
}

async function fetchReport() {
  const response = await fetch(reportURL, { headers: { Accept: "application/json" }, signal: AbortSignal.timeout(pollTimeoutMilliseconds) });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

function renderPollError(error) {
  pollError.hidden = error === null;
  main.classList.toggle("stale", error !== null);
  if (error === null) return;
  const dataAge = lastUpdateTime === null ? "" : ` The data below is from ${formatTime(lastUpdateTime)}.`;
  setText(pollError, `Cannot get the pools' state from the service (${error.message}). Retrying.${dataAge}`);
  document.title = `[no data] Connection pools on ${location.host}`;
}

// poll schedules its next run when it ends, so that requests never overlap.
async function poll() {
  const startTime = performance.now();
  try {
    const report = isPaused ? null : await fetchReport();
    if (report && !isPaused) {
      renderReport(report);
      renderPollError(null);
    }
    hasMissedPoll = !report || isPaused;
  } catch (error) {
    renderPollError(error);
    hasMissedPoll = true;
  }
  // A slow poll delays the next one, which limits the load on a service that is already overloaded.
  const elapsed = performance.now() - startTime;
  setTimeout(poll, Math.max(pollIntervalMilliseconds - elapsed, Math.min(2 * elapsed, 3 * pollIntervalMilliseconds)));
}

pauseButton.addEventListener("click", () => {
  isPaused = !isPaused;
  setText(pauseButton, isPaused ? "Resume" : "Pause");
  if (isPaused) setText(updatedLabel, lastUpdateTime === null ? "Paused" : `Paused at ${formatTime(lastUpdateTime)}`);
});

poll();
