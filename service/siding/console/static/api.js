// Takes the token out of the address, so that it is not shared with a link or a screenshot.
export function keepToken() {
  if (!location.hash.startsWith("#token=")) return;
  sessionStorage.setItem("token", location.hash.slice("#token=".length));
  history.replaceState(null, "", "/");
}

export async function ask(name, request = {}) {
  const response = await fetch(`/api/${name}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${sessionStorage.getItem("token")}` },
    body: JSON.stringify(request),
  }).catch(() => {
    throw new Error("The console does not answer. Is `siding console` still running?");
  });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

export function link(page, fields) {
  const set = Object.entries(fields).filter(([, value]) => value);
  return `#${page}?${new URLSearchParams(set)}`;
}
