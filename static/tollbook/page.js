// What every page may ask for by attribute. Pages work without it.

const on = (type, selector, handle) =>
  document.addEventListener(type, (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  });

// <button data-copy> copies the <pre> or <code> beside it.
on("click", "[data-copy]", async (button) => {
  const source = button.parentElement.querySelector("pre, code");
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // Plain HTTP has no clipboard, so leave the text ready for the keyboard.
    getSelection().selectAllChildren(source);
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 1500);
});

// With #page in the address, each Back that closes the drawer would move the focus there.
on("click", ".skip", (link, event) => {
  event.preventDefault();
  document.querySelector(link.hash).focus();
});

on("click", "[data-print]", () => print());
on("change", "[data-submit-on-change]", (field) => field.form.requestSubmit());

// <form data-confirm="Sure?"> asks first, and no form is posted twice by a double click.
on("submit", "form[method=post]", (form, event) => {
  if (form.ariaBusy || (form.dataset.confirm && !confirm(form.dataset.confirm))) return event.preventDefault();
  form.ariaBusy = "true";
  setTimeout(() => (form.ariaBusy = null), 3000);
});

// Empty filters stay out of the URL.
document.addEventListener("formdata", ({ target, formData }) => {
  if (target.method !== "get") return;
  for (const name of new Set(formData.keys())) if (!formData.getAll(name).some(Boolean)) formData.delete(name);
});

// A click anywhere in a row follows its <a data-row-link>.
on("click", "tr", (row, event) => {
  if (event.target.closest("a, button, input, select, label") || !getSelection().isCollapsed) return;
  const link = row.querySelector("[data-row-link]");
  link?.focus({ preventScroll: true });
  link?.click();
});

// A chart is one tab stop, and the arrow keys move inside it.
on("keydown", ".chart .column", (column, event) => {
  const next = { ArrowLeft: column.previousElementSibling, ArrowRight: column.nextElementSibling }[event.key];
  if (!next) return;
  event.preventDefault();
  next.focus();
});

document.addEventListener("click", ({ target }) => {
  for (const menu of document.querySelectorAll(".menu[open]")) if (!menu.contains(target)) menu.open = false;
});
on("keydown", ".menu[open]", (menu, event) => {
  if (event.key !== "Escape") return;
  menu.open = false;
  menu.querySelector("summary").focus();
});

// A page that answers a POST with a secret must not repeat that POST on reload.
if (document.querySelector("[data-shown-once]")) history.replaceState(null, "", location.href);

document.querySelector("main [aria-invalid=true]")?.focus();
const currentLink = document.querySelector(".nav [aria-current]");
currentLink?.parentElement.scrollTo(currentLink.offsetLeft - innerWidth / 3, currentLink.offsetTop - innerHeight / 2);

// A region with data-live refreshes by htmx, but not while it is out of sight or a reader is about to use it.
on("htmx:beforeRequest", "[data-live]", (region, event) => {
  const selection = getSelection();
  const selecting = !selection.isCollapsed && selection.containsNode(region, true);
  const covered = document.querySelector("dialog[open]")?.contains(region) === false;
  const pointing = region.querySelector("tr:hover [data-row-link]");
  if (document.hidden || selecting || covered || pointing) event.preventDefault();
});

// A swap keeps how far each table was scrolled sideways.
let scrolled = [];
on("htmx:beforeSwap", "[data-live]", (region) => {
  scrolled = [...region.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
});
on("htmx:afterSwap", "[data-live]", (region) => {
  region.querySelectorAll(".scroll").forEach((table, index) => (table.scrollLeft = scrolled[index] ?? 0));
});
on("htmx:afterRequest", "[data-live]", (_, { detail }) => {
  document.getElementById("stale")?.togglePopover(!detail.successful);
});
