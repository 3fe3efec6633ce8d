// The classes, which the user may name, join or cut from the tree, and the table of inputs.
// Users' text enters the page only as text nodes and properties, never as markup.
const $ = (id) => document.getElementById(id);
const data = JSON.parse($("data").textContent);
const PAGE = 100;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function inflate(base64) {
  const text = atob(base64), bytes = new Uint8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")));
}

const swatch = (colour) => element("span", { className: "swatch", style: `background:${colour}` });
// Shares come in hundredths of a per cent, and are negative where they do not apply.
const percent = (v) => (v < 0 ? "" : v > 0 && v < 10 ? "<0.1%" : `${(Math.round(v / 10) / 10).toFixed(1)}%`);
const quoted = (word) => (/^[\w=,.-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// Labels that have one name are one class, in the colours of the first.
const fields = [...document.querySelectorAll("#labels input")];
let classes = [];
function regroup() {
  const named = new Map();
  data.labels.forEach((label, i) => {
    const name = fields[i].value.trim() || label.name;
    if (!named.has(name)) named.set(name, { ...label, name, members: [] });
    named.get(name).members.push(i);
    fields[i].closest("tr").querySelector("span").style.background = named.get(name).colour;
  });
  classes = [...named.values()];
  document.dispatchEvent(new Event("regroup"));
}

function showCommand(id, text) {
  for (const box of document.querySelectorAll(".command")) box.hidden = box.id !== id || !text;
  $(id).querySelector("code").textContent = text;
}

for (const field of fields) {
  field.oninput = () => {
    regroup();
    const words = classes.flatMap(({ name, number, members }) => [
      ...(members.length > 1 ? ["--join", members.map((i) => data.labels[i].number).join()] : []),
      ...(name === data.labels[members[0]].name ? [] : ["--name", quoted(`${number}=${name}`)]),
    ]);
    showCommand("naming", words.length ? `${data.naming} ${words.join(" ")}` : "");
  };
}

$("cut")?.addEventListener("input", ({ target }) => {
  const cut = data.cuts[target.value - target.min];
  fields.forEach((field, i) => (field.value = cut.owners[i] ? `class ${cut.owners[i]}` : data.labels[i].name));
  $("cut-size").value = target.value;
  $("cut-line").style.top = `${cut.line}%`;
  $("cut-classes").replaceChildren(...cut.classes.map((text) => element("li", {}, text)));
  $("cut-finer").hidden = !cut.divides;
  regroup();
  showCommand("cutting", `${data.cutting} ${target.value}`);
});

// The table. Its inputs are kept as columns, and only one page of rows is in the document.
const table = { columns: [], rows: [], sort: null, start: 0 };
let inputs;

function makeColumns() {
  const sum = (members) => (members.length === 1 ? inputs.shares[members[0]] :
    inputs.names.map((_, row) => members.reduce((total, i) => total + inputs.shares[i][row], 0)));
  const shares = classes.map((c) => ({ title: c.name, colour: c.colour, share: true, values: sum(c.members) }));
  table.columns = [{ title: "Input", values: inputs.names }, ...inputs.columns, ...shares];
  table.sort = null;
  selectRows();
}

function selectRows() {
  const text = $("search").value.trim().toLowerCase();
  const found = (row) => `${inputs.names[row]} ${inputs.flags[row]}`.toLowerCase().includes(text);
  table.rows = [...inputs.names.keys()].filter((row) => !text || found(row));
  if (table.sort) {
    const { column: { values }, sign } = table.sort, names = new Intl.Collator("en", { numeric: true });
    const compare = values === inputs.names ? names.compare : (a, b) => a - b;
    table.rows.sort((a, b) => sign * compare(values[a], values[b]));
  }
  drawTable(0);
}

function heading(column) {
  const sign = table.sort?.column === column ? table.sort.sign : 0;
  const onclick = () => {
    table.sort = { column, sign: -sign || (column.values === inputs.names ? 1 : -1) };
    selectRows();
    $("inputs").querySelector("[aria-sort] button").focus();
  };
  const words = column.colour ? [swatch(column.colour), column.title.replace(/^component /, "")] : [column.title];
  const button = element("button", { onclick, ariaLabel: column.title }, ...words);
  return element("th", { ariaSort: sign ? (sign > 0 ? "ascending" : "descending") : null }, button);
}

function tableRow(row) {
  const done = row < inputs.done, name = inputs.names[row];
  const first = element("td", {}, data.images && done ? opener(row, name) : name);
  first.append(element("div", { className: "warn" }, inputs.flags[row]));
  const cells = table.columns.slice(1).map(({ values: { [row]: value }, title, share, colour }) => {
    const style = colour && value > 0 ? `--share:${Math.sqrt(value / 1e4)}` : "";
    const cell = element("td", { style }, !done ? "" : share ? percent(value) : value.toLocaleString("en"));
    cell.dataset.title = title;
    return cell;
  });
  return element("tr", {}, first, ...cells);
}

function drawTable(start) {
  const shown = table.rows.slice(start, start + PAGE), count = table.rows.length;
  const [from, to, all] = [start + 1, start + shown.length, count].map((n) => n.toLocaleString("en"));
  table.start = start;
  $("inputs").querySelector(".scroll").scrollTop = 0;
  $("inputs").querySelector("thead").replaceChildren(element("tr", {}, ...table.columns.map(heading)));
  $("inputs").querySelector("tbody").replaceChildren(...shown.map(tableRow));
  $("count").value = count ? `${from}–${to} of ${all}` : "No input matches";
  $("earlier").disabled = start === 0;
  $("later").disabled = start + PAGE >= count;
}

function search(text) {
  $("search").value = text;
  selectRows();
}

regroup();
if ($("inputs")) {
  addEventListener("DOMContentLoaded", async () => {
    inputs = { names: data.inputs.names, ...(await inflate(data.inputs.rest).json()) };
    $("search").oninput = selectRows;
    $("earlier").onclick = () => drawTable(table.start - PAGE);
    $("later").onclick = () => drawTable(table.start + PAGE);
    for (const link of document.querySelectorAll("[data-search]")) link.onclick = () => search(link.dataset.search);
    document.addEventListener("regroup", makeColumns);
    makeColumns();
  });
}
