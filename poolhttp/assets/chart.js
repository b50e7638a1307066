// Time series charts. A sample is {time, stats, longestWait, borrowRate, meanUseTime, meanWait, followsGap}, with
// time in milliseconds. The rate and the means are null where the interval since the previous sample gives none.

const historyMilliseconds = 5 * 60_000;
const minChartMilliseconds = 60_000;
const chartWidth = 1000; // the viewBox in page.html
const chartHeight = 100;

// Each series has a label, a CSS class and a function of a sample. A chart's first series is filled.
const sizeLimitSeries = { label: "Size limit", className: "limit", getValue: (sample) => sample.stats.SizeLimit };
const chartDefinitions = [
  {
    title: "Connections",
    formatValue: formatNumber,
    minAxisMax: 2,
    series: [
      { label: "Active", className: "active", getValue: (sample) => sample.stats.Active },
      { label: "Idle", className: "idle", getValue: (sample) => sample.stats.Idle },
      sizeLimitSeries,
    ],
  },
  // Waiters have a separate chart, because they can outnumber the connections a hundredfold.
  {
    title: "Waiting callers",
    formatValue: formatNumber,
    minAxisMax: 2,
    series: [{ label: "Waiting", className: "waiting", getValue: (sample) => sample.stats.Waiting }, sizeLimitSeries],
  },
  {
    title: "Wait time",
    formatValue: formatDuration,
    minAxisMax: 10 * nanosecondsPerMillisecond,
    series: [
      { label: "Longest now", className: "longest-wait", getValue: (sample) => sample.longestWait },
      { label: "Mean at a full pool", className: "wait-time", getValue: (sample) => sample.meanWait },
    ],
  },
  // Short borrows rarely coincide with a poll, so the charts above are flat under a light load. These are not.
  {
    title: "Borrows",
    formatValue: formatNumber,
    minAxisMax: 2,
    series: [{ label: "Per second", className: "borrow-rate", getValue: (sample) => sample.borrowRate }],
  },
  {
    title: "Use time",
    formatValue: formatDuration,
    minAxisMax: nanosecondsPerMillisecond,
    series: [{ label: "Mean, borrow to return", className: "use-time", getValue: (sample) => sample.meanUseTime }],
  },
];

// getAxisMax returns a round number above maxValue whose half is also round.
function getAxisMax(maxValue, minAxisMax) {
  const target = Math.max(maxValue * 1.05, minAxisMax);
  const magnitude = 10 ** Math.floor(Math.log10(target));
  const factors = magnitude === 1 ? [2, 4, 6, 8, 10] : [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10];
  return magnitude * factors.find((factor) => factor * magnitude >= target);
}

// splitAtGaps returns the runs of consecutive samples with a value, so that no line crosses a period without data.
function splitAtGaps(samples, getValue) {
  const runs = [[]];
  for (const sample of samples) {
    const hasValue = getValue(sample) !== null;
    if (sample.followsGap || !hasValue) runs.push([]);
    if (hasValue) runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length > 0);
}

function createPath() {
  return document.createElementNS("http://www.w3.org/2000/svg", "path");
}

class Chart {
  element = cloneTemplate("chart");
  #definition;
  #samples = [];
  #cursorFraction = null; // the pointer's position, from 0 to 1

  constructor(definition) {
    this.#definition = definition;
    setText(this.element.querySelector("figcaption"), definition.title);
    const svg = this.element.querySelector("svg");
    svg.setAttribute("aria-label", `${definition.title} over time`);
    svg.addEventListener("pointermove", (event) => {
      const bounds = svg.getBoundingClientRect();
      this.#cursorFraction = (event.clientX - bounds.left) / bounds.width;
      this.render(this.#samples);
    });
    svg.addEventListener("pointerleave", () => {
      this.#cursorFraction = null;
      this.render(this.#samples);
    });
  }

  render(samples) {
    this.#samples = samples;
    const { series, formatValue, minAxisMax } = this.#definition;
    const endTime = samples.at(-1).time;
    const period = Math.max(endTime - samples[0].time, minChartMilliseconds);
    const axisMax = getAxisMax(Math.max(...series.flatMap(({ getValue }) => samples.map(getValue))), minAxisMax);
    const getX = (sample) => (chartWidth * (1 - (endTime - sample.time) / period)).toFixed(1);
    const getY = (value) => (chartHeight * (1 - value / axisMax)).toFixed(1);

    const paths = series.flatMap(({ className, getValue }, index) => {
      const runs = splitAtGaps(samples, getValue);
      const formatPoints = (run) => run.map((sample) => `${getX(sample)} ${getY(getValue(sample))}`).join("L");
      const line = runs.map((run) => `M${formatPoints(run)}h0`).join(""); // h0 draws a single sample as a dot.
      if (index > 0) return [{ className, data: line }];
      const area = runs.map((run) => `M${formatPoints(run)}V${chartHeight}H${getX(run[0])}Z`).join("");
      return [{ className: `${className} area`, data: area }, { className, data: line }];
    });
    renderList(this.element.querySelector("g"), paths, createPath, (element, path) => {
      element.setAttribute("class", path.className);
      element.setAttribute("d", path.data);
    });

    const hasCursor = this.#cursorFraction !== null;
    const cursorTime = endTime - period * (1 - (this.#cursorFraction ?? 1));
    const selected = samples.find((sample) => sample.time >= cursorTime) ?? samples.at(-1);
    this.element.querySelector(".cursor").setAttribute("d", hasCursor ? `M${getX(selected)} 0V${chartHeight}` : "");
    const legend = this.element.querySelector(".legend");
    renderList(legend, series, () => cloneTemplate("legend"), (element, { label, className, getValue }) => {
      element.className = className;
      setText(element.querySelector("span"), label);
      setText(element.querySelector("b"), getValue(selected) === null ? "–" : formatValue(getValue(selected)));
    });

    const [maxLabel, middleLabel] = this.element.querySelector(".y-axis").children;
    setText(maxLabel, formatValue(axisMax));
    setText(middleLabel, formatValue(axisMax / 2));
    const [startLabel, endLabel] = this.element.querySelector(".x-axis").children;
    setText(startLabel, formatTime(endTime - period));
    setText(endLabel, hasCursor ? `values at ${formatTime(selected.time)}` : formatTime(endTime));
  }
}

