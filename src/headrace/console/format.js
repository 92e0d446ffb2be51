// Numbers as people read them. One that is not known is a dash.

const BRIEF = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const orDash = (format) => (value) => (Number.isFinite(value) ? format(value) : "–");

export const number = orDash(BRIEF.format);
export const whole = orDash((value) => value.toLocaleString("en"));
export const percent = orDash((share) => `${+(share * 100).toFixed(share < 0.1 ? 1 : 0)}%`);
export const seconds = orDash((s) => (s < 0.9995 ? `${number(s * 1000)} ms` : `${number(s)} s`));
export const moment = orDash((unixS) => new Date(unixS * 1000).toLocaleString());
