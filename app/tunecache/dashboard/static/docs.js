// The validator is disabled, so that the page makes no requests to other hosts.
SwaggerUIBundle({ url: "openapi.json", dom_id: "#reference", deepLinking: true, validatorUrl: null });
