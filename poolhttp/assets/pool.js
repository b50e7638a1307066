// The view of one pool.

const recentMilliseconds = 60_000;
const maxSampleGapMilliseconds = 10_000; // Browsers delay the timers of a hidden tab.

// The fields of Stats that only increase. The others are shown as state.
const counterNames = [
  "Borrows", "UseDuration", "Waits", "WaitDuration", "Timeouts", "Dials", "DialFailures", "RotationFailures", "Checks",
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
  if (!(time > 0)) return "none yet";
  return serverTime - time < 1000 ? "now" : `${formatDuration((serverTime - time) * nanosecondsPerMillisecond)} ago`;
}

// computeRates describes the interval between two samples. previous is undefined for the first sample.
function computeRates(previous, stats, time) {
  if (previous === undefined) return { borrowRate: null, meanUseTime: null, meanWait: null };
  const getIncrease = (name) => stats[name] - previous.stats[name];
  const returnCount = getIncrease("Borrows") - getIncrease("Active");
  // Borrows, Timeouts and WaitDuration all increase when a wait ends. Waits increases when it starts.
  const attemptCount = getIncrease("Borrows") + getIncrease("Timeouts");
  return {
    borrowRate: getIncrease("Borrows") / ((time - previous.time) / 1000),
    meanUseTime: returnCount > 0 ? getIncrease("UseDuration") / returnCount : null,
    meanWait: attemptCount > 0 ? getIncrease("WaitDuration") / attemptCount : null,
  };
}

function buildTiles({ Stats: stats, Recent: recent, HolderGroups: groups }, time) {
  const buildFaultTile = (label, name) => ({
    label: `${label}, last minute`,
    value: formatNumber(recent[name].Count),
    detail: `${formatNumber(stats[name])} in total`,
    isWarning: recent[name].Count > 0,
  });
  const activeDetail = stats.SizeLimit < stats.MaxSize
    ? `limit may rise to ${formatNumber(stats.MaxSize)}`
    : `peak ${formatNumber(stats.PeakActive)}`;
  const oldestHolder = findOldestGroup(groups)?.Holders[0];
  return [
    {
      label: "Active",
      value: `${formatNumber(stats.Active)} / ${formatNumber(stats.SizeLimit)}`,
      detail: activeDetail,
      isWarning: stats.Active > 0 && stats.Active >= stats.SizeLimit,
    },
    {
      label: "Waiting",
      value: formatNumber(stats.Waiting),
      detail: `${formatNumber(stats.Idle)} idle, ${formatNumber(stats.Opening)} opening`,
      isWarning: stats.Waiting > 0,
    },
    {
      label: "Oldest holder",
      value: oldestHolder ? formatDuration(oldestHolder.Age) : "none",
      detail: oldestHolder ? `connection ${oldestHolder.ConnID}` : "",
      isWarning: oldestHolder?.PossibleLeak,
    },
    buildFaultTile("Timeouts", "Timeouts"),
    buildFaultTile("Failed dials", "DialFailures"),
    { label: "Last database response", value: formatLastRoundTrip(stats, time), detail: "" },
  ];
}

function renderDiagnosis(section, report) {
  section.dataset.status = report.Status;
  setText(section.querySelector(".name"), report.Name);
  setText(section.querySelector(".status"), report.Status);
  setText(section.querySelector(".reason"), report.Reason);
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
    this.#addSample(report, time, followsGap);
    renderDiagnosis(this.element, report);
    setText(this.#find(".history"), report.History ?? "");
    renderList(this.#find(".tiles"), buildTiles(report, time), () => cloneTemplate("tile"), (element, tile) => {
      element.classList.toggle("warning", Boolean(tile.isWarning));
      setText(element.querySelector("dt"), tile.label);
      setText(element.querySelector(".value"), tile.value);
      setText(element.querySelector(".detail"), tile.detail);
    });
    for (const chart of this.#charts) chart.render(this.#samples);
    this.#holders.render(report.HolderGroups);
    this.#renderTables(report, time);
  }

  // countRecentBorrows returns the borrows since the baseline, or the total if there is only one sample.
  countRecentBorrows() {
    const baselineCount = this.#samples.length > 1 ? this.#getBaseline().stats.Borrows : 0;
    return this.#samples.at(-1).stats.Borrows - baselineCount;
  }

  #find(selector) {
    return this.element.querySelector(selector);
  }

  #addSample({ Stats: stats, Recent: recent }, time, followsGap) {
    const last = this.#samples.at(-1);
    // After a restart, or a response from another instance, the history describes a different pool.
    const isOtherPool = last && (time <= last.time || counterNames.some((name) => stats[name] < last.stats[name]));
    const previous = isOtherPool ? undefined : last;
    this.#samples = this.#samples.filter((sample) => !isOtherPool && sample.time >= time - historyMilliseconds);
    this.#samples.push({
      time,
      stats,
      longestWait: recent.LongestWait,
      followsGap: followsGap || time - previous?.time > maxSampleGapMilliseconds,
      ...computeRates(previous, stats, time),
    });
  }

  // #getBaseline returns the sample from a minute ago, or else the oldest one.
  #getBaseline() {
    const { time } = this.#samples.at(-1);
    return this.#samples.findLast((sample) => time - sample.time >= recentMilliseconds) ?? this.#samples[0];
  }

  #renderTables({ Stats: stats, Options: options }, time) {
    const baseline = this.#getBaseline();
    const baselineCounters = getCounters(baseline.stats);
    const seconds = Math.round((time - baseline.time) / 1000);
    setText(this.#find(".period"), seconds === 0 ? "" : `In the last ${seconds}s`);
    renderTable(this.#find(".counters"), [...getCounters(stats)].map(([name, total]) => {
      const increase = total - (baselineCounters.get(name) ?? 0);
      const increaseText = increase > 0 ? `+${formatStat(name, increase)}` : "";
      return { cells: [name, formatStat(name, total), increaseText], isZero: total === 0 };
    }));
    const stateRows = Object.entries({ ...stats, LastRoundTrip: formatLastRoundTrip(stats, time) })
      .filter(([name]) => name !== "Closes" && !counterNames.includes(name))
      .map(([name, value]) => ({ cells: [name, formatStat(name, value)], isZero: !value }));
    renderTable(this.#find(".state"), stateRows);
    renderTable(this.#find(".options"), options.map((option) => ({ cells: [option.Name, option.Value] })));
  }
}

