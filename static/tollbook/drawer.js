// <a data-drawer> opens its page in the drawer. The address changes with it, so reload and Back work.

const drawer = document.getElementById("drawer");
const body = drawer.querySelector(".drawer-body");
const showState = (name) => body.replaceChildren(document.getElementById(`drawer-${name}`).content.cloneNode(true));
let openerId = "";

function show(url) {
  htmx.trigger(body, "htmx:abort");
  showState("loading");
  if (!drawer.open) drawer.showModal();
  htmx.ajax("GET", url, { source: body, target: body }).catch(() => {}); // reported by the events below
}

for (const failure of ["htmx:sendError", "htmx:responseError", "htmx:timeout"]) {
  body.addEventListener(failure, ({ target }) => target === body && showState("failed"));
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-drawer]");
  if (!link || event.metaKey || event.ctrlKey || event.shiftKey) return;
  event.preventDefault();
  if (!drawer.open) openerId = link.id;
  history[drawer.open ? "replaceState" : "pushState"]({ drawer: true }, "", link.href);
  show(link.href);
});

drawer.addEventListener("click", ({ target }) => {
  if (target.closest("[data-retry]")) show(location.href);
  else if (target === drawer || target.closest(".drawer-close")) drawer.close();
});

drawer.addEventListener("close", () => {
  if (drawer.open) return; // opened again before this event came
  htmx.trigger(body, "htmx:abort");
  body.replaceChildren(); // which also ends its polling
  if (history.state?.drawer) history.back();
  document.getElementById(openerId)?.focus({ preventScroll: true });
});

// After a reload the record is a page of its own, and the page that it was opened from must be fetched again.
const loadedPath = location.pathname;
if (history.state?.drawer) history.replaceState(null, "");
addEventListener("popstate", ({ state }) => {
  if (state?.drawer) show(location.href);
  else if (location.pathname !== loadedPath) location.reload();
  else drawer.close();
});
