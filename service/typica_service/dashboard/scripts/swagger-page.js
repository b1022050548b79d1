// Starts Swagger UI at /docs. Every URL is relative to the page, so that a proxy may add a path prefix.

const baseUrl = new URL(".", location.origin + location.pathname);
const response = await fetch(new URL("openapi.json", baseUrl));

SwaggerUIBundle({
  dom_id: "#swagger-ui",
  spec: { ...(await response.json()), servers: [{ url: baseUrl.href.slice(0, -1) }] },
  deepLinking: true,
  showExtensions: true,
  showCommonExtensions: true,
});
