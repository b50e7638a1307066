// The holder list. It renders a prefix of each list, so that the DOM stays small with thousands of holders.

const initialGroupLimit = 10;
const initialHolderLimit = 10;
const limitIncrement = 100;
// How long a group that the page expanded by itself stays after its last holder. One that the user expanded
// stays until it is collapsed.
const absentGroupMilliseconds = 5000;

const holderTags = [
  { className: "leak", label: "possibly leaked", isMatch: (holder) => holder.PossibleLeak },
  { className: "running", label: "running", isMatch: (holder) => holder.RunningFor },
  { label: "with open Rows", isMatch: (holder) => holder.OpenRows },
  { label: "in a transaction", isMatch: (holder) => holder.InTx },
  { label: "background", isMatch: (holder) => holder.Background },
];

function formatHolderCells(holder) {
  const activity = holder.RunningFor
    ? `running for ${formatDuration(holder.RunningFor)}`
    : `no statement for ${formatDuration(holder.IdleFor ?? 0)}`;
  const state = [
    activity,
    holder.OpenRows && "Rows open",
    holder.InTx && "transaction open",
    holder.Background && "background",
  ];
  const stackNumber = "StackIndex" in holder ? `#${holder.StackIndex + 1}` : "";
  return [String(holder.ConnID), formatDuration(holder.Age), state.filter(Boolean).join(", "), stackNumber];
}

// abbreviateStatement keeps the start of a long statement, its FROM clause and its end. What it omits is
// usually a column list.
function abbreviateStatement(statement) {
  const partLength = 70;
  if (statement.length <= 3 * partLength) return statement;
  const start = statement.slice(0, partLength);
  const rest = statement.slice(partLength);
  const fromClause = rest.slice(Math.max(rest.search(/\bfrom\b/i), 0));
  const separator = fromClause === rest ? "" : " … ";
  if (fromClause.length <= 2 * partLength) return start + separator + fromClause;
  return `${start}${separator}${fromClause.slice(0, partLength)} … ${fromClause.slice(-partLength)}`;
}

// findOldestGroup returns the group with the oldest holder, or undefined if there is none.
function findOldestGroup(groups) {
  return groups.reduce((oldest, group) => (group.Holders[0].Age > oldest.Holders[0].Age ? group : oldest), groups[0]);
}

function renderMoreButton(button, hiddenCount, noun) {
  button.hidden = hiddenCount <= 0;
  setText(button, `Show more (${formatCount(hiddenCount, noun)} hidden)`);
}

// StackView shows one stack trace.
class StackView {
  element = cloneTemplate("stack");
  #trace = this.element.querySelector("pre");
  #caption = this.element.querySelector("figcaption");

  constructor(stack) {
    // Each "file.go:123" gets a span, which wraps as a whole. The split puts those at the odd indexes.
    this.#trace.append(...stack.split(/([^\s/]+:\d+)/).map((text, index) => (
      index % 2 === 0 ? text : Object.assign(document.createElement("span"), { textContent: text })
    )));
  }

  render(holderCount, index) {
    setText(this.#caption, `Stack #${index + 1}: ${formatCount(holderCount, "connection")} borrowed here`);
  }

  renderAbsent() {
    setText(this.#caption, "An earlier holder borrowed here");
  }

  isInUse() {
    return this.#trace.scrollTop > 0 || this.element.matches(":focus-within, :hover");
  }
}

// GroupView shows the holders of one statement.
class GroupView {
  element = cloneTemplate("group");
  #stacks = new KeyedList(this.#find(".stacks"), (stack) => new StackView(stack));
  #holderLimit = initialHolderLimit;
  #isToggledByUser = false;
  #group; // the last one that had holders
  #absentSince = null;

  constructor(statement) {
    const abbreviation = abbreviateStatement(statement);
    setText(this.#find(".statement"), abbreviation || "(no statement yet)");
    setText(this.#find(".full-statement"), statement);
    this.#find(".full-statement").hidden = abbreviation === statement;
    this.#find("summary").addEventListener("click", () => (this.#isToggledByUser = true));
    this.element.addEventListener("toggle", () => this.#renderBody());
    this.#find(".more-holders").addEventListener("click", () => {
      this.#holderLimit += limitIncrement;
      this.#renderBody();
    });
  }

  render(group) {
    this.#group = group;
    this.#absentSince = null;
    this.#renderSummary(group.Holders, `oldest ${formatDuration(group.Holders[0].Age)}`);
    this.#renderBody();
  }

  renderAbsent() {
    this.#absentSince ??= performance.now();
    this.#renderSummary([], "no holder now");
    this.#renderBody();
  }

  isInUse() {
    if (this.element.matches(":focus-within")) return true;
    if (!this.element.open) return false;
    const isRecent = this.#absentSince === null || performance.now() - this.#absentSince < absentGroupMilliseconds;
    return isRecent || this.#isToggledByUser || this.element.matches(":hover");
  }

  expandByDefault() {
    if (!this.#isToggledByUser) this.element.open = true;
  }

  #find(selector) {
    return this.element.querySelector(selector);
  }

  #renderSummary(holders, ageText) {
    this.element.classList.toggle("absent", holders.length === 0);
    setText(this.#find(".count"), `${formatNumber(holders.length)} ×`);
    setText(this.#find(".age"), ageText);
    const tags = holderTags
      .map((tag) => ({ ...tag, count: holders.filter(tag.isMatch).length }))
      .filter((tag) => tag.count > 0);
    renderList(this.#find(".tags"), tags, () => document.createElement("span"), (element, tag) => {
      element.className = tag.className ?? "";
      setText(element, `${formatNumber(tag.count)} ${tag.label}`);
    });
  }

  #renderBody() {
    if (!this.element.open) return;
    const isAbsent = this.#absentSince !== null;
    const holders = this.#group.Holders.slice(0, this.#holderLimit);
    const rows = holders.map((holder) => ({ cells: formatHolderCells(holder) }));
    renderTable(this.#find(".holders"), isAbsent ? [] : rows);
    renderMoreButton(this.#find(".more-holders"), isAbsent ? 0 : this.#group.Holders.length - holders.length, "holder");

    // Stacks are in the order of their oldest holders, so the visible holders use a prefix of them.
    const stackCount = Math.max(...holders.map((holder) => holder.StackIndex ?? -1)) + 1;
    const stacks = this.#group.Stacks.slice(0, stackCount);
    this.#find(".no-stack").hidden = stackCount > 0;
    this.#stacks.render(new Map(stacks.map((stack) => [stack.Stack, stack.HolderCount])));
    if (isAbsent) stacks.forEach((stack) => this.#stacks.getView(stack.Stack).renderAbsent());
  }
}

class HolderList {
  #section;
  #list;
  #groups = [];
  #groupLimit = initialGroupLimit;

  constructor(section) {
    this.#section = section;
    this.#list = new KeyedList(section.querySelector(".groups"), (statement) => new GroupView(statement));
    section.querySelector(".more-groups").addEventListener("click", () => {
      this.#groupLimit += limitIncrement;
      this.render(this.#groups);
    });
  }

  // render takes the groups with the largest first.
  render(groups) {
    this.#groups = groups;
    const holderCount = groups.reduce((sum, group) => sum + group.Holders.length, 0);
    setText(this.#section.querySelector(".holder-summary"), holderCount === 0
      ? "none: no connection is active"
      : `${formatCount(holderCount, "connection")} in ${formatCount(groups.length, "group")}, largest first`);

    const oldestGroup = findOldestGroup(groups);
    const visibleGroups = groups.filter((group, index) => (
      index < this.#groupLimit || group === oldestGroup || this.#list.getView(group.Statement)?.isInUse()
    ));
    this.#list.render(new Map(visibleGroups.map((group) => [group.Statement, group])));
    renderMoreButton(this.#section.querySelector(".more-groups"), groups.length - visibleGroups.length, "statement");

    // Expanding a group of shorter borrows would make the layout jump at each poll.
    const largestLongHeld = visibleGroups.find((group) => group.Holders[0].Age >= 1000 * nanosecondsPerMillisecond);
    if (largestLongHeld) this.#list.getView(largestLongHeld.Statement).expandByDefault();
  }
}

