// The keys that have been given in this tab, and what each may do.

const STORED = "headrace-keys";

/** The first is having no key, which on some servers has rights too. */
export const keyring = [{ secret: "", name: "", rights: [] }];

try {
  for (const secret of JSON.parse(sessionStorage[STORED]))
    keyring.push({ secret, name: "", rights: [] });
} catch {
  // There are none, or the browser keeps nothing.
}

export const keyFor = (right) => keyring.findLast((key) => key.rights.includes(right));

export function keep(keys) {
  keyring.splice(1, Infinity, ...keys);
  try {
    sessionStorage[STORED] = JSON.stringify(keys.map((key) => key.secret));
  } catch {
    // They last until the page is left.
  }
}
