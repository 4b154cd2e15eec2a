# Envoy asking Weir by forward auth: envoy -c ext-authz.yaml. Weir runs ../forward-auth.yaml,
# with a decide.token added, which also goes in place of TOKEN below.
static_resources:
  listeners:
    - address: {socket_address: {address: 127.0.0.1, port_value: 8080}}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: edge
                # So that the address is that of the peer, whatever X-Forwarded-For it sends.
                use_remote_address: true
                # Envoy takes a 5xx from Weir for an error, and drops its headers.
                local_reply_config:
                  mappers:
                    - filter:
                        status_code_filter:
                          comparison: {op: EQ, value: {default_value: 503, runtime_key: weir.unavailable}}
                      headers_to_add:
                        - header: {key: Retry-After, value: "1"}
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: api}
                http_filters:
                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      failure_mode_allow: false
                      status_on_error: {code: ServiceUnavailable}
                      # Weir sees only these, with Host and Authorization. Add those that your attributes
                      # are read from, and never X-Forwarded-Method, -Uri, -Host or X-Original-*.
                      allowed_headers:
                        patterns:
                          - exact: x-forwarded-for
                          - exact: x-api-key
                          - exact: x-request-id
                          - exact: accept
                          - exact: cookie
                          - exact: origin
                          - exact: access-control-request-method
                          - prefix: x-http-method
                          - exact: x-method-override
                          # So that Weir can have a caller's own Weir-Tenant removed.
                          - prefix: weir
                      http_service:
                        server_uri: {uri: "http://127.0.0.1:8081", cluster: weir, timeout: 1s}
                        path_prefix: /auth
                        authorization_request:
                          headers_to_add:
                            - {key: Weir-Token, value: TOKEN}
                        authorization_response:
                          allowed_upstream_headers:
                            patterns:
                              - prefix: weir-
                          allowed_client_headers_on_success:
                            patterns:
                              - prefix: ratelimit
                              - prefix: x-ratelimit-
                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
    - name: api
      type: STATIC
      load_assignment:
        cluster_name: api
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 3000}}}
    - name: weir
      type: STATIC
      load_assignment:
        cluster_name: weir
        endpoints:
          - lb_endpoints:
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8081}}}
