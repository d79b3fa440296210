// The tree of a diff's files. Its links have the form #file=PATH, which diff_viewer.js follows.

import { createElement } from "./dom.js";

// In a larger tree the directories start collapsed, and their entries are created when they are opened.
const MAX_EXPANDED_FILES = 500;

export function formatLineHash(path, line, side) {
  return `#${new URLSearchParams({ file: path, ...(line && { line, side }) })}`;
}

function createFileLink(file, name) {
  const counts = createElement("span", { className: "small numeric muted" }, `+${file.added} −${file.removed}`);
  const label = createElement("span", { className: `truncate grow ${file.change}` }, name);
  return createElement("a", { href: formatLineHash(file.path), title: `${file.path} (${file.change})` }, label, counts);
}

function createEntries(files, prefix, isExpanded) {
  const groups = Map.groupBy(files, ({ path }) => path.slice(prefix.length).match(/^[^/]*\/?/)[0]);
  return [...groups].map(([name, members]) => {
    if (!name.endsWith("/")) return createFileLink(members[0], name);
    // A chain of directories with a single entry becomes one row.
    let directory = members[0].path.slice(0, members[0].path.lastIndexOf("/") + 1);
    while (!members.every(({ path }) => path.startsWith(directory))) directory = directory.replace(/[^/]*\/$/, "");
    const summary = createElement("summary", { className: "truncate" }, directory.slice(prefix.length, -1));
    const details = createElement("details", { open: isExpanded }, summary);
    const addEntries = () => details.append(...createEntries(members, directory, isExpanded));
    if (isExpanded) addEntries();
    else details.addEventListener("toggle", addEntries, { once: true });
    return details;
  });
}

export function renderFileTree(tree, files) {
  const filter = tree.querySelector("input");
  const renderEntries = () => {
    const matches = files.filter(({ path }) => path.toLowerCase().includes(filter.value.trim().toLowerCase()));
    const entries = createEntries(matches, "", matches.length <= MAX_EXPANDED_FILES);
    tree.querySelector("nav").replaceChildren(...(entries.length ? entries : ["No file matches."]));
  };
  const sumLines = (name) => files.reduce((sum, file) => sum + file[name], 0).toLocaleString("en");
  const fileCount = `${files.length.toLocaleString("en")} ${files.length === 1 ? "file" : "files"}`;
  tree.querySelector(".file-totals").textContent = `${fileCount}, +${sumLines("added")} −${sumLines("removed")}`;
  tree.open = matchMedia("(min-width: 1041px)").matches;
  filter.oninput = renderEntries;
  renderEntries();
}
