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

// KeyedList keeps one view for each key. It orders them with CSS, because moving an element in the DOM
// resets its focus, selection and scroll position. A view has an element, and the methods render, renderAbsent
// and isInUse. One that is in use stays in the list while its key is absent.
class KeyedList {
  #parent;
  #createView;
  #views = new Map();

  constructor(parent, createView) {
    this.#parent = parent;
    this.#createView = createView;
  }

  getView(key) {
    return this.#views.get(key);
  }

  render(itemsByKey) {
    for (const [key, view] of this.#views) {
      if (itemsByKey.has(key)) continue;
      if (view.isInUse()) {
        view.renderAbsent();
      } else {
        view.element.remove();
        this.#views.delete(key);
      }
    }
    [...itemsByKey].forEach(([key, item], index) => {
      if (!this.#views.has(key)) {
        this.#views.set(key, this.#createView(key));
        this.#parent.append(this.#views.get(key).element);
      }
      const view = this.#views.get(key);
      view.element.style.order = index;
      view.render(item, index);
    });
  }
}

// renderTable takes rows of the form {cells: string[], isZero?: boolean}.
function renderTable(table, rows) {
  renderList(table.tBodies[0], rows, () => document.createElement("tr"), (element, row) => {
    element.classList.toggle("zero", Boolean(row.isZero));
    renderList(element, row.cells, () => document.createElement("td"), setText);
  });
}

