// The view of one cluster. Each member also has a PoolView.

function formatLag(member) {
  if (member.Role === "primary") return "–";
  return member.Lag < 0 ? "unknown" : `≤ ${formatDuration(member.Lag)}`;
}

class ClusterView {
  element = cloneTemplate("cluster");

  // render takes the PoolViews by name, once they have the same report.
  render(report, poolViews) {
    renderDiagnosis(this.element, report);
    const borrowCounts = report.Members.map((member) => poolViews.get(member.Name).countRecentBorrows());
    const totalCount = borrowCounts.reduce((sum, count) => sum + count, 0);
    const list = this.element.querySelector(".members");
    renderList(list, report.Members, () => cloneTemplate("member"), (element, member, index) => {
      const find = (selector) => element.querySelector(selector);
      element.classList.toggle("warning", "Error" in member);
      find("a").href = `#${poolViews.get(member.Name).element.id}`;
      setText(find("a"), member.Name);
      setText(find(".role"), member.Role);
      setText(find(".lag"), formatLag(member));
      setText(find(".share"), totalCount === 0 ? "–" : `${Math.round(100 * borrowCounts[index] / totalCount)}%`);
      setText(find(".detail"), "Error" in member ? `Serves no calls: ${member.Error}.` : "");
    });
  }
}

