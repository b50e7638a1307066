// Polling, and the page's header.

const pollIntervalMilliseconds = 1000;
const pollTimeoutMilliseconds = 10_000;
const slowPollMilliseconds = 1500; // The page marks its data as stale once a poll has taken this long.

const main = document.getElementById("pools");
const pollError = document.getElementById("poll-error");
const updatedLabel = document.getElementById("updated");
const pauseButton = document.getElementById("pause");

// The URL keeps the page's path and query, which a proxy in front of the handler may need.
const reportURL = new URL(location.origin + location.pathname + location.search);
reportURL.searchParams.set("format", "json");
document.getElementById("json-link").href = reportURL;

let poolViews = new Map(); // by name
let clusterViews = new Map();
let lastUpdateTime = null;
let worstStatus; // undefined if every pool is healthy
let pollFailure = null; // a sentence, until a poll succeeds
let isPaused = false;
let hasMissedPoll = false;

function renderReport({ Time, Pools: pools, Clusters: clusters = [] }) {
  poolViews = new Map(pools.map(({ Name }) => [Name, poolViews.get(Name) ?? new PoolView()]));
  clusterViews = new Map(clusters.map(({ Name }) => [Name, clusterViews.get(Name) ?? new ClusterView()]));
  const sections = [...clusterViews.values(), ...poolViews.values()].map((view) => view.element);
  const isChanged = sections.length !== main.children.length || sections.some((section) => !section.isConnected);
  if (isChanged) main.replaceChildren(...sections);

  lastUpdateTime = Date.parse(Time);
  pools.forEach((pool, index) => {
    const view = poolViews.get(pool.Name);
    view.element.id = `pool-${index + 1}`;
    view.render(pool, lastUpdateTime, hasMissedPoll);
  });
  for (const cluster of clusters) clusterViews.get(cluster.Name).render(cluster, poolViews);

  // A cluster's view links to its members.
  const linkedPools = pools.length > 1 && clusters.length === 0 ? pools : [];
  renderList(document.getElementById("pool-links"), linkedPools, () => cloneTemplate("pool-link"), (link, pool) => {
    link.href = `#${poolViews.get(pool.Name).element.id}`;
    link.dataset.status = pool.Status;
    setText(link, `${pool.Name}: ${pool.Status}`);
  });
  document.getElementById("no-pools").hidden = sections.length > 0;
  // An unhealthy replica only degrades its cluster.
  const statuses = (clusters.length > 0 ? clusters : pools).map(({ Status }) => Status);
  worstStatus = ["unhealthy", "degraded"].find((status) => statuses.includes(status));
}

// renderPollState shows whether the data is current, and if not, why.
function renderPollState() {
  const updateTime = lastUpdateTime === null ? null : formatTime(lastUpdateTime);
  setText(pauseButton, isPaused ? "Resume" : "Pause");
  if (updateTime === null) setText(updatedLabel, isPaused ? "Paused" : "Loading…");
  else setText(updatedLabel, `${isPaused ? "Paused at" : "Updated"} ${updateTime}`);

  const hasFailed = pollFailure !== null;
  pollError.hidden = !hasFailed;
  main.classList.toggle("stale", hasFailed);
  const nextStep = isPaused ? "Polling is paused." : "Retrying.";
  const dataAge = updateTime === null ? "" : ` The data below is from ${updateTime}.`;
  setText(pollError, hasFailed ? `${pollFailure} ${nextStep}${dataAge}` : "");
  const titleStatus = hasFailed ? "no data" : worstStatus;
  document.title = `${titleStatus ? `[${titleStatus}] ` : ""}Connection pools on ${location.host}`;
}

function reportSlowPoll() {
  if (lastUpdateTime === null) return; // The first poll waits for a health check, and nothing stale is shown.
  pollFailure ??= "The service has not answered the last poll.";
  renderPollState();
}

async function fetchReport() {
  const signal = AbortSignal.timeout(pollTimeoutMilliseconds);
  const response = await fetch(reportURL, { headers: { Accept: "application/json" }, signal });
  if (!response.ok) throw new Error(`HTTP ${response.status}`);
  return response.json();
}

async function updatePage() {
  const slowPollTimer = setTimeout(reportSlowPoll, slowPollMilliseconds);
  try {
    const report = await fetchReport();
    if (!isPaused) renderReport(report);
    hasMissedPoll = false;
    pollFailure = null;
  } catch (error) {
    hasMissedPoll = true;
    pollFailure = `Cannot get the pools' state from the service (${error.message}).`;
  }
  clearTimeout(slowPollTimer);
  renderPollState();
}

// poll schedules its next run when it ends, so that requests never overlap.
async function poll() {
  const startTime = performance.now();
  if (!isPaused) await updatePage();
  hasMissedPoll ||= isPaused;
  // A slow poll delays the next one, which limits the load on a service that is already overloaded.
  const elapsed = performance.now() - startTime;
  setTimeout(poll, Math.max(pollIntervalMilliseconds - elapsed, Math.min(2 * elapsed, 3 * pollIntervalMilliseconds)));
}

pauseButton.addEventListener("click", () => {
  isPaused = !isPaused;
  renderPollState();
});

poll();
