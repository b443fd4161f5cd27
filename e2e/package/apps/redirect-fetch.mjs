// Loaded with `--import`. Sends every request of the global `fetch` to `MOCK_API_URL`, whatever its origin.
const sendRequest = globalThis.fetch;

globalThis.fetch = (input, init) => {
  const request = new Request(input, init);
  return sendRequest(new Request(process.env.MOCK_API_URL + new URL(request.url).pathname, request));
};
