// The interactive trace explorer of the HTML report. It reads the payload that `_encode_explorer` in html.py writes.
// A "segment" is a [tag, text] pair. Its HTML tag is "span" (unchanged), "del", "ins" or "mark" (highlighted).
"use strict";

const PAGE_SIZE = 10;
const ITEM_PAGE_SIZE = 200; // The page size for the views of one item.
const MAX_LCS_TABLE_CELLS = 4e6;
const MIN_LINES_FOR_LINE_DIFF = 20;
const CONTEXT_LENGTH = 160; // The number of characters that stay visible at both ends of a collapsed segment.

// ---- Diffing ----

// Split text into numbers, words and single other characters: "pay 1,200.5!" gives "pay", " ", "1,200.5", "!".
function tokenize(text) {
  return text.match(/\d+(?:[.,]\d+)*|\p{L}+|[^]/gu) ?? [];
}

// Split text after each newline, so that joining the lines restores the text.
function splitLines(text) {
  return text.split(/(?<=\n)/);
}

function isPermutation(oldTokens, newTokens) {
  const joinSorted = (tokens) => [...tokens].sort().join("").trim();
  return joinSorted(oldTokens) === joinSorted(newTokens);
}

// Return whether two lines have the same token at over half of their positions.
function isSimilar(oldLine, newLine) {
  const oldWords = tokenize(oldLine).filter((token) => token.trim());
  const newWords = tokenize(newLine).filter((token) => token.trim());
  const equalCount = oldWords.filter((word, index) => word === newWords[index]).length;
  return 2 * equalCount > Math.max(oldWords.length, newWords.length);
}

function countLetters(segments, countedTag) {
  return segments
    .filter(([tag]) => tag === countedTag)
    .reduce((count, [, text]) => count + text.replace(/\P{L}/gu, "").length, 0);
}

// Append text to the last segment if that has the same tag, and otherwise as a new segment.
function appendSegment(segments, tag, text) {
  const lastSegment = segments.at(-1);
  if (lastSegment?.[0] === tag) lastSegment[1] += text;
  else segments.push([tag, text]);
}

// Return the diff of two traces as segments. Long traces whose lines correspond are diffed line by line, for speed.
function diffTraces(original, edited) {
  const isReordered =
    original !== edited && original.length === edited.length && isPermutation(tokenize(original), tokenize(edited));
  if (isReordered) return [["del", `${original}\n\n`], ["ins", edited]];

  const oldLines = splitLines(original);
  const newLines = splitLines(edited);
  // Lines that an edit appends may repeat the old ending, which a word diff would then take for unchanged text.
  const lastOldLine = oldLines.at(-1);
  if (newLines.length > oldLines.length && isSimilar(lastOldLine, newLines[oldLines.length - 1])) {
    const editedHead = newLines.slice(0, oldLines.length).join("").slice(0, -1);
    return [...diffTraces(original, editedHead), ["ins", edited.slice(editedHead.length)]];
  }
  if (oldLines.length < MIN_LINES_FOR_LINE_DIFF) return diffWords(original, edited);

  const pairedCount = Math.min(oldLines.length, newLines.length) - 1;
  const pairedLines = newLines.slice(0, pairedCount);
  const similarCount = pairedLines.filter((line, index) => line.slice(0, 3) === oldLines[index].slice(0, 3)).length;
  if (2 * similarCount < pairedCount) return diffWords(original, edited);

  const pairedSegments = pairedLines.flatMap((line, index) =>
    line === oldLines[index] ? [["span", line]] : diffWords(oldLines[index], line),
  );
  const remainingSegments = diffWords(oldLines.slice(pairedCount).join(""), newLines.slice(pairedCount).join(""));
  return [...pairedSegments, ...remainingSegments];
}

// Return the word-level diff of two texts as segments: their common prefix, the changed part, and their common suffix.
function diffWords(oldText, newText) {
  const oldTokens = tokenize(oldText);
  const newTokens = tokenize(newText);
  const minLength = Math.min(oldTokens.length, newTokens.length);
  let prefixLength = 0;
  while (prefixLength < minLength && oldTokens[prefixLength] === newTokens[prefixLength]) prefixLength++;
  let suffixLength = 0;
  while (prefixLength + suffixLength < minLength && oldTokens.at(-1 - suffixLength) === newTokens.at(-1 - suffixLength))
    suffixLength++;

  const oldEnd = oldTokens.length - suffixLength;
  const newEnd = newTokens.length - suffixLength;
  return [
    ["span", oldTokens.slice(0, prefixLength).join("")],
    ...diffChangedTokens(oldTokens.slice(prefixLength, oldEnd), newTokens.slice(prefixLength, newEnd)),
    ["span", oldTokens.slice(oldEnd).join("")],
  ];
}

// An interleaved diff is unreadable if the tokens were reordered or most are new. In those cases, and if the
// alignment would be too large, return all the old text as deleted and then all the new text as inserted.
function diffChangedTokens(oldTokens, newTokens) {
  if (!isPermutation(oldTokens, newTokens) && oldTokens.length * newTokens.length <= MAX_LCS_TABLE_CELLS) {
    const segments = alignTokens(oldTokens, newTokens);
    if (countLetters(segments, "ins") <= countLetters(segments, "span")) return segments;
  }
  const separator = oldTokens.length > 8 && newTokens.length > 8 ? "\n" : "";
  return [["del", oldTokens.join("") + separator], ["ins", newTokens.join("")]];
}

// Return the diff of two token lists as segments, by their longest common subsequence (LCS).
function alignTokens(oldTokens, newTokens) {
  // lcsLengths[oldIndex][newIndex] is the LCS length of oldTokens.slice(oldIndex) and newTokens.slice(newIndex).
  const lcsLengths = Array.from({ length: oldTokens.length + 1 }, () => new Uint32Array(newTokens.length + 1));
  for (let oldIndex = oldTokens.length - 1; oldIndex >= 0; oldIndex--) {
    const row = lcsLengths[oldIndex];
    const nextRow = lcsLengths[oldIndex + 1];
    for (let newIndex = newTokens.length - 1; newIndex >= 0; newIndex--) {
      const isMatch = oldTokens[oldIndex] === newTokens[newIndex];
      row[newIndex] = isMatch ? nextRow[newIndex + 1] + 1 : Math.max(nextRow[newIndex], row[newIndex + 1]);
    }
  }

  const segments = [];
  let oldIndex = 0;
  let newIndex = 0;
  while (oldIndex < oldTokens.length || newIndex < newTokens.length) {
    const hasOldToken = oldIndex < oldTokens.length;
    if (hasOldToken && oldTokens[oldIndex] === newTokens[newIndex]) {
      appendSegment(segments, "span", oldTokens[oldIndex]);
      oldIndex++;
      newIndex++;
    } else if (
      newIndex === newTokens.length ||
      (hasOldToken && lcsLengths[oldIndex + 1][newIndex] >= lcsLengths[oldIndex][newIndex + 1])
    ) {
      appendSegment(segments, "del", oldTokens[oldIndex]);
      oldIndex++;
    } else {
      appendSegment(segments, "ins", newTokens[newIndex]);
      newIndex++;
    }
  }
  return segments;
}

// Return `text` as segments in which the `highlights`, searched for in order, have the tag "mark".
function markHighlights(text, highlights) {
  const segments = [];
  let offset = 0;
  for (const highlight of highlights) {
    const start = text.indexOf(highlight, offset);
    if (start < 0) continue;
    segments.push(["span", text.slice(offset, start)], ["mark", highlight]);
    offset = start + highlight.length;
  }
  return [...segments, ["span", text.slice(offset)]];
}

// ---- Rendering ----

// Create a DOM element. String children are added with `append`, which never parses them as HTML.
function createElement(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  for (const child of children) element.append(child);
  return element;
}

// Return one element for each run of segments with the same tag.
function renderSegments(segments) {
  const mergedSegments = [];
  for (const [tag, text] of segments) if (text) appendSegment(mergedSegments, tag, text);
  return mergedSegments.map(renderCollapsibleSegment);
}

// Return the element for one segment. The middle of a long text is replaced by a button that expands it.
function renderCollapsibleSegment([tag, text]) {
  if (text.length < 5 * CONTEXT_LENGTH) return createElement(tag, "", text);
  const hiddenText = text.slice(CONTEXT_LENGTH, -CONTEXT_LENGTH);
  const buttonLabel = `show ${hiddenText.length.toLocaleString("en")} more characters`;
  const expandButton = createElement("button", "expand-button", buttonLabel);
  expandButton.hiddenText = hiddenText;
  expandButton.addEventListener("click", () => expandButton.replaceWith(hiddenText));
  return createElement(tag, "", text.slice(0, CONTEXT_LENGTH), expandButton, text.slice(-CONTEXT_LENGTH));
}

function renderWeightedSpan([text, weight]) {
  const element = createElement("span", "", text);
  element.style.background = `rgb(230 159 0 / ${Math.min(1, Math.max(0, weight))})`;
  element.title = weight.toFixed(2);
  return element;
}

function renderTrace({ item, edited, weightedSpans }) {
  if (weightedSpans.length) return weightedSpans.map(renderWeightedSpan);
  if (edited === null) return renderSegments(markHighlights(item.original, item.highlights ?? []));
  return renderSegments(diffTraces(item.original, edited));
}

// The `pieces` of a pane's text alternate between unmarked and marked.
function renderPane([title, note, pieces]) {
  const segments = pieces.map((piece, index) => [index % 2 ? "mark" : "span", piece]);
  const notes = note ? [createElement("p", "note", note)] : [];
  const text = createElement("pre", "", ...renderSegments(segments));
  return createElement("div", "pane", createElement("h4", "", title), ...notes, text);
}

// Wrap each occurrence of the lowercase `query` under `root` in a mark. Collapsed text that has one is expanded first.
function markSearchHits(root, query) {
  for (const button of root.querySelectorAll(".expand-button")) if (button.hiddenText.toLowerCase().includes(query)) button.click();
  root.normalize();
  const walker = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
  const textNodes = [];
  while (walker.nextNode()) textNodes.push(walker.currentNode);
  const pattern = new RegExp(`(${query.replace(/[.*+?^${}()|[\]\\]/g, "\\$&")})`, "i");
  for (const node of textNodes) {
    const pieces = node.data.split(pattern);
    node.replaceWith(...pieces.map((piece, index) => (index % 2 ? createElement("mark", "hit", piece) : piece)));
  }
}

function renderTraceView(explorerId, view, description) {
  const { item, label, outcomes, answer } = view;
  const link = createElement("a", "", `Item ${item.id}`);
  link.href = `#${new URLSearchParams({ in: explorerId, search: `item ${item.id}` })}`;
  const outcomeTags = outcomes.map((outcome) => createElement("span", "tag", outcome));
  const container = createElement("div", "trace-view", createElement("h3", "", link, ` · ${label}`, ...outcomeTags));
  if (description) container.append(createElement("p", "note description", description));
  if (item.question)
    container.append(createElement("p", "note", item.details ? `${item.question} (${item.details})` : item.question));
  if (view.panes.length) container.append(createElement("div", "panes", ...view.panes.map(renderPane)));
  else if (item.original || view.edited !== null) container.append(createElement("pre", "", ...renderTrace(view)));
  if (view.ending) container.append(createElement("div", "ending", view.ending));
  container.append(createElement("p", "answer", ...renderSegments([["span", answer]])));
  return container;
}

// ---- Filtering and pagination ----

// Return the JSON value in a base64 string of gzipped data.
async function decodePayload(base64) {
  const binaryString = atob(base64);
  const bytes = new Uint8Array(binaryString.length);
  for (let index = 0; index < binaryString.length; index++) bytes[index] = binaryString.charCodeAt(index);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

// Return the lowercase text that the search box matches for a view. The result is cached on the view.
function getSearchText(view) {
  view.searchText ??= [view.item.question, view.edited ?? view.item.original, view.ending, view.answer]
    .concat(view.panes.map(([, , pieces]) => pieces.join("")))
    .join("\n")
    .toLowerCase();
  return view.searchText;
}

// Return the id in a search such as "item 12", or null for any other search.
function parseItemQuery(query) {
  return query.startsWith("item ") ? query.slice("item ".length) : null;
}

// Return the views that pass all three filters. "item ID" matches only that item, and a bare id lists that item first.
function filterViews(views, { group, outcome, search }) {
  const query = search.trim().toLowerCase();
  const itemId = parseItemQuery(query);
  const hasItemId = (view) => view.item.id.toLowerCase() === (itemId ?? query);
  const candidates = views.filter(
    (view) => (!group || view.group === group) && (!outcome || view.outcomes.includes(outcome)),
  );
  if (!query) return candidates;
  const textMatches = itemId ? [] : candidates.filter((view) => !hasItemId(view) && getSearchText(view).includes(query));
  return [...candidates.filter(hasItemId), ...textMatches];
}

async function initializeExplorer(root) {
  const findByClass = (className) => root.querySelector(`.${className}`);
  const payload = await decodePayload(root.querySelector("script").textContent);
  const views = payload.items.flatMap((item) =>
    item.rows.map(([group, label, outcomes, edited, answer, weightedSpans, ending, panes]) => (
      { item, group, label, outcomes, edited, answer, weightedSpans, ending, panes }
    )),
  );
  // The keys of `controls` are also the parameter names in the URL fragment.
  const controls = { group: findByClass("group"), outcome: findByClass("outcome"), search: findByClass("search") };
  let matchingViews = [];
  let pageOffset = 0;
  let pageSize = PAGE_SIZE;
  let isGroupPreset = true; // Whether the group filter still has the value that the page chose.

  function readFilters() {
    return { group: controls.group.value, outcome: controls.outcome.value, search: controls.search.value };
  }

  function showPage(offset) {
    pageOffset = offset;
    const pageViews = matchingViews.slice(offset, offset + pageSize);
    const rangeText = matchingViews.length
      ? `${offset + 1} to ${offset + pageViews.length} of ${matchingViews.length.toLocaleString("en")}.`
      : "Nothing matches.";
    findByClass("status").textContent = `${rangeText} ${payload.legend} ${payload.note}`;
    const getDescription = ({ group }) => (Object.hasOwn(payload.groupDescriptions, group) ? payload.groupDescriptions[group] : "");
    const cards = pageViews.map((view) => renderTraceView(root.id, view, getDescription(view)));
    const query = controls.search.value.trim().toLowerCase();
    if (query && !parseItemQuery(query)) for (const card of cards) markSearchHits(card, query);
    findByClass("trace-views").replaceChildren(...cards);
    // Use `aria-disabled`, because a button with the `disabled` attribute loses the keyboard focus.
    findByClass("previous").ariaDisabled = offset === 0;
    findByClass("next").ariaDisabled = offset + pageSize >= matchingViews.length;
  }

  function applyFilters(offset = 0) {
    matchingViews = filterViews(views, readFilters());
    // The preset group must not hide what the reader asked for.
    if (!matchingViews.length && isGroupPreset) {
      controls.group.value = "";
      matchingViews = filterViews(views, readFilters());
    }
    pageSize = parseItemQuery(controls.search.value.trim().toLowerCase()) ? ITEM_PAGE_SIZE : PAGE_SIZE;
    showPage(offset >= 0 && offset < matchingViews.length ? offset : 0);
  }

  function saveStateInUrl() {
    history.replaceState(null, "", `#${new URLSearchParams({ in: root.id, ...readFilters(), offset: pageOffset })}`);
  }

  function restoreStateFromUrl() {
    const parameters = new URLSearchParams(location.hash.slice(1));
    if (parameters.get("in") !== root.id) return;
    for (const [name, control] of Object.entries(controls)) control.value = parameters.get(name) ?? "";
    applyFilters(Number.parseInt(parameters.get("offset")));
    root.scrollIntoView();
  }

  const groups = new Set(views.map((view) => view.group));
  const outcomes = new Set(views.flatMap((view) => view.outcomes));
  for (const group of groups) controls.group.add(new Option(group, group));
  for (const outcome of outcomes) controls.outcome.add(new Option(outcome, outcome));
  findByClass("group-name").textContent = payload.groupName;
  if (views[0].weightedSpans.length) controls.group.value = views[0].group;
  else if (groups.has("replace")) controls.group.value = "replace";

  for (const control of Object.values(controls)) {
    control.addEventListener("input", () => {
      if (control === controls.group) isGroupPreset = false;
      applyFilters();
      saveStateInUrl();
    });
  }
  for (const [className, direction] of [["previous", -1], ["next", 1]]) {
    const button = findByClass(className);
    button.addEventListener("click", () => {
      if (button.ariaDisabled === "true") return;
      showPage(pageOffset + direction * pageSize);
      saveStateInUrl();
    });
  }
  // Save the list before an item's link leaves it, so that the browser's Back button restores it.
  findByClass("trace-views").addEventListener("click", (event) => event.target.closest("a") && saveStateInUrl());
  addEventListener("hashchange", restoreStateFromUrl);
  applyFilters();
  restoreStateFromUrl();
}

document.querySelectorAll(".explorer").forEach(initializeExplorer);
