// The key, and what it may do.

const ROLES = ["read", "operate", "admin"];
// Two services behind one proxy share an origin, but not their keys.
const SLOT = `faultlens-key:${location.pathname}`;

export const session = {
  name: null,
  role: null,
  get key() {
    return sessionStorage.getItem(SLOT);
  },
  set key(key) {
    if (key) sessionStorage.setItem(SLOT, key);
    else sessionStorage.removeItem(SLOT);
  },
  /** Set by the shell: asks the user for a key, and resolves once one works. */
  renew: null,
};

export const can = (role) => ROLES.indexOf(session.role) >= ROLES.indexOf(role);
