// Formatting and DOM helpers. debug.go concatenates the scripts into one module.
// Data reaches the DOM only through textContent, so it is never parsed as HTML.

const nanosecondsPerMillisecond = 1e6;
const numberFormat = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });

function formatNumber(value) {
  return numberFormat.format(value);
}

function formatCount(count, noun) {
  return `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
}

function formatDuration(nanoseconds) {
  const milliseconds = nanoseconds / nanosecondsPerMillisecond;
  const seconds = Math.round(milliseconds / 1000);
  if (nanoseconds === 0) return "0";
  if (milliseconds < 1) return `${Math.round(nanoseconds / 1000)}µs`;
  if (milliseconds < 10) return `${formatNumber(milliseconds)}ms`;
  if (milliseconds < 1000) return `${Math.round(milliseconds)}ms`;
  if (seconds < 10) return `${formatNumber(milliseconds / 1000)}s`;
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m ${seconds % 60}s`;
  return `${formatNumber(Math.floor(seconds / 3600))}h ${Math.floor(seconds / 60) % 60}m`;
}

function formatTime(milliseconds) {
  return new Date(milliseconds).toLocaleTimeString("en-GB");
}

function cloneTemplate(name) {
  return document.getElementById(`${name}-template`).content.firstElementChild.cloneNode(true);
}

// setText skips an unchanged text, because replacing it would clear the user's selection.
function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

// renderList gives parent one child for each item, and reuses the existing children.
function renderList(parent, items, createChild, renderChild) {
  while (parent.children.length > items.length) parent.lastElementChild.remove();
  while (parent.children.length < items.length) parent.append(createChild());
  [...parent.children].forEach((child, index) => renderChild(child, items[index], index));
}

// renderTable takes rows of the form {cells: string[], isZero?: boolean}.
function renderTable(table, rows) {
  renderList(table.tBodies[0], rows, () => document.createElement("tr"), (element, row) => {
    element.classList.toggle("zero", Boolean(row.isZero));
    renderList(element, row.cells, () => document.createElement("td"), setText);
  });
}

