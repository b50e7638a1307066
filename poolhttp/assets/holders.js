// The holder list. It renders a prefix of each list, so that the DOM stays small with thousands of holders.

const initialGroupLimit = 10;
const initialHolderLimit = 10;
const limitIncrement = 100;

const holderTags = [
  { className: "leak", label: "possibly leaked", isMatch: (holder) => holder.PossibleLeak },
  { className: "running", label: "running", isMatch: (holder) => holder.RunningFor },
  { label: "with open Rows", isMatch: (holder) => holder.OpenRows },
  { label: "in a transaction", isMatch: (holder) => holder.InTx },
  { label: "background", isMatch: (holder) => holder.Background },
];

function formatHolderState(holder) {
  return [
    holder.RunningFor && `running for ${formatDuration(holder.RunningFor)}`,
    holder.OpenRows && "Rows open",
    holder.InTx && "transaction open",
    holder.Background && "background",
  ].filter(Boolean).join(", ") || "no statement running";
}

function renderMoreButton(button, hiddenCount, noun) {
  button.hidden = hiddenCount <= 0;
  setText(button, `Show more (${formatCount(hiddenCount, noun)} hidden)`);
}

// GroupView shows the holders of one statement.
class GroupView {
  element = cloneTemplate("group");
  isToggledByUser = false;
  #group;
  #holderLimit = initialHolderLimit;

  constructor() {
    this.element.querySelector("summary").addEventListener("click", () => (this.isToggledByUser = true));
    this.element.addEventListener("toggle", () => this.render(this.#group));
    this.element.querySelector(".more-holders").addEventListener("click", () => {
      this.#holderLimit += limitIncrement;
      this.render(this.#group);
    });
  }

  render(group) {
    this.#group = group;
    const find = (selector) => this.element.querySelector(selector);
    setText(find(".count"), `${formatNumber(group.Holders.length)} ×`);
    setText(find(".statement"), group.Statement || "(no statement yet)");
    setText(find(".age"), `oldest ${formatDuration(group.Holders[0].Age)}`);
    const tags = holderTags.map((tag) => ({ ...tag, count: group.Holders.filter(tag.isMatch).length })).filter((tag) => tag.count > 0);
    renderList(find(".tags"), tags, () => document.createElement("span"), (element, tag) => {
      element.className = tag.className ?? "";
      setText(element, `${formatNumber(tag.count)} ${tag.label}`);
    });
    if (!this.element.open) return;

    const holders = group.Holders.slice(0, this.#holderLimit);
    renderTable(find(".holders"), holders.map((holder) => ({
      cells: [String(holder.ConnID), formatDuration(holder.Age), formatHolderState(holder), "StackIndex" in holder ? `#${holder.StackIndex + 1}` : ""],
    })));
    renderMoreButton(find(".more-holders"), group.Holders.length - holders.length, "holder");

    // Stacks are in the order of their oldest holders, so the visible holders use a prefix of them.
    const stackCount = Math.max(...holders.map((holder) => holder.StackIndex ?? -1)) + 1;
    find(".no-stack").hidden = stackCount > 0;
    renderList(find(".stacks"), group.Stacks.slice(0, stackCount), () => cloneTemplate("stack"), (element, stack, index) => {
      setText(element.querySelector("figcaption"), `Stack #${index + 1}: ${formatCount(stack.HolderCount, "connection")} borrowed here`);
      setText(element.querySelector("pre"), stack.Stack);
    });
  }
}

class HolderList {
  #section;
  #groups = [];
  #groupLimit = initialGroupLimit;
  #views = new Map(); // by statement, so that a group stays expanded when the order changes

  constructor(section) {
    this.#section = section;
    section.querySelector(".more-groups").addEventListener("click", () => {
      this.#groupLimit += limitIncrement;
      this.render(this.#groups);
    });
  }

  render(groups) {
    this.#groups = groups;
    const holderCount = groups.reduce((sum, group) => sum + group.Holders.length, 0);
    setText(this.#section.querySelector(".holder-summary"), holderCount === 0
      ? "none: no connection is active"
      : `${formatCount(holderCount, "connection")} in ${formatCount(groups.length, "group")} by statement, oldest first`);

    const visibleGroups = groups.slice(0, this.#groupLimit);
    const views = new Map(visibleGroups.map(({ Statement }) => [Statement, this.#views.get(Statement) ?? new GroupView()]));
    for (const [statement, view] of this.#views) {
      if (!views.has(statement)) view.element.remove();
    }
    this.#views = views;

    // One group expands by itself: the largest of those held for over a second. Shorter borrows would make the layout jump at each poll.
    const largestGroup = visibleGroups
      .filter((group) => group.Holders[0].Age >= 1000 * nanosecondsPerMillisecond)
      .toSorted((a, b) => b.Holders.length - a.Holders.length)[0];
    const container = this.#section.querySelector(".groups");
    visibleGroups.forEach((group, index) => {
      const view = views.get(group.Statement);
      if (container.children[index] !== view.element) container.insertBefore(view.element, container.children[index] ?? null);
      if (group === largestGroup && !view.isToggledByUser) view.element.open = true;
      view.render(group);
    });
    renderMoreButton(this.#section.querySelector(".more-groups"), groups.length - visibleGroups.length, "statement");
  }
}

