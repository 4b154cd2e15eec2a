# Envoy with Weir as its rate limit service: envoy -c ratelimit.yaml. Weir runs weir.yaml.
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
                # Rules match a path as text, so these keep //login and /a/../login from passing by the one for /login.
                normalize_path: true
                merge_slashes: true
                route_config:
                  virtual_hosts:
                    - name: api
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: api}
                      typed_per_filter_config:
                        envoy.filters.http.ratelimit:
                          "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimitPerRoute
                          rate_limits:
                            # These two meet the rules in rules/edge.yaml.
                            - actions:
                                - remote_address: {}
                            - actions:
                                - request_headers: {header_name: ":path", descriptor_key: path}
                                - remote_address: {}
                            # A bucket of Weir's.
                            - actions:
                                - generic_key: {descriptor_key: weir_limit, descriptor_value: calls}
                                - remote_address: {}
                            # A time budget: checked before the call, and charged after it.
                            - hits_addend: {number: 0}
                              actions:
                                - generic_key: {descriptor_key: weir_limit, descriptor_value: server-time}
                                - remote_address: {}
                            - apply_on_stream_done: true
                              hits_addend: {format: "%DURATION%"}
                              actions:
                                - generic_key: {descriptor_key: weir_limit, descriptor_value: server-time}
                                - remote_address: {}
                http_filters:
                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: edge
                      # Longer than Weir's store.timeout, so that Weir's postures decide an outage of the store.
                      timeout: 0.25s
                      # What happens when Weir itself is down.
                      failure_mode_deny: false
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: weir}
                          # With decide.token: initial_metadata: [{key: authorization, value: Bearer TOKEN}]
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
              - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8082}}}
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
