// Keeps a page up to date. The server renders all of it, and every page works without this script.

/** Changes only what differs, so that focus, scrolling, open details and a playing video stay as they are. */
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (fresh.hasAttribute('data-keep')) return;
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== 'open') old.removeAttribute(name);
  }
  for (const {name, value} of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

/** A child with an id is found wherever it is now. The others are paired in order. */
function updateChildren(old, fresh) {
  const wantedIds = new Set([...fresh.children].map((child) => child.id));
  const oldById = new Map();
  for (const child of [...old.children].filter((child) => child.id)) {
    if (wantedIds.has(child.id)) oldById.set(child.id, child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const isSameKind = next && !next.id && next.nodeName === child.nodeName;
    const match = child.id ? oldById.get(child.id) : isSameKind && next;
    if (!match) {
      old.insertBefore(child, next);
      continue;
    }
    // Moving a node would reset it, so the text and unnamed nodes before it make way instead.
    while (next && next !== match && !next.id) next = removeAndGetNext(next);
    if (next === match) next = next.nextSibling;
    else old.insertBefore(match, next);
    update(match, child);
  }
  while (next) next = removeAndGetNext(next);
}

function removeAndGetNext(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function showStale(reason) {
  const notice = document.getElementById('stale');
  notice.hidden = !reason;
  notice.textContent = reason ? `This page is out of date: ${reason}` : '';
}

async function refresh() {
  const url = new URL(location.href);
  url.searchParams.set('known', document.getElementById('files')?.dataset.version ?? '');
  const reply = await fetch(url);
  const page = new DOMParser().parseFromString(await reply.text(), 'text/html');
  if (document.getElementById('problem') && reply.ok) {
    location.reload();
  } else if (reply.ok || document.getElementById('problem')) {
    update(document.querySelector('main'), page.querySelector('main'));
    showStale('');
  } else {
    showStale(page.getElementById('problem')?.textContent ?? reply.statusText);
  }
}

document.addEventListener('click', async ({target}) => {
  if (!target.dataset?.copy) return;
  await navigator.clipboard.writeText(target.dataset.copy);
  target.textContent = 'Copied';
  setTimeout(() => (target.textContent = 'Copy'), 1500);
});

const seconds = Number(document.body.dataset.refresh);
// The page of a download or an action that has failed must not ask for that again.
const mayBeRepeated = !/\/(raw|save|cancel|end)$/.test(location.pathname);
while (seconds > 0 && mayBeRepeated) {
  await new Promise((resolve) => setTimeout(resolve, seconds * 1000));
  // Text that somebody has selected must not change before it is copied.
  if (!document.hidden && getSelection().isCollapsed) {
    await refresh().catch(() => showStale('the console does not answer. Is it still running?'));
  }
}
