# Weir runs ../forward-auth.yaml, and Traefik this:
#   traefik --entrypoints.web.address=127.0.0.1:8080 --providers.file.filename=dynamic.yaml
http:
  routers:
    api:
      rule: PathPrefix(`/`)
      middlewares: [weir-question, weir]
      service: api

  middlewares:
    weir-question:
      headers:
        customRequestHeaders: # an empty value removes the header
          Weir-Token: '{{ env "WEIR_DECIDE_TOKEN" }}'
          Weir-Proxy: ""
          X-Original-Method: ""
          X-Original-Uri: ""
    weir:
      forwardAuth:
        address: http://127.0.0.1:8081/auth
        # So Traefik itself writes X-Forwarded-Method, -Uri, -Host and -For.
        trustForwardHeader: false
        # These replace the caller's own, so the API learns who is calling and never sees a key of Weir's.
        authResponseHeaders: [Authorization, X-Api-Key]
        authResponseHeadersRegex: ^Weir-

  services:
    api:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:3000
