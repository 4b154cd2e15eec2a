openapi: 3.0.3
info:
  title: Weir decision service
  version: "1"
  description: >-
    For services that serve requests themselves, and ask Weir whether to.
    A refusal is an answer, so /v1/admit gives it with status 200; any other
    status says that the question was wrong or was not heard.
servers:
  - url: http://127.0.0.1:8081
security: [{}, {bearer: []}, {header: []}]
paths:
  /v1/admit:
    post:
      operationId: admit
      summary: Decide on a request, or on work that names its limits
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Admission"}
      responses:
        "200":
          description: The decision.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Decision"}
        "400": {$ref: "#/components/responses/Wrong"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Stranger"}
        "408": {$ref: "#/components/responses/Stalled"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503": {$ref: "#/components/responses/NoRoom"}
  /v1/settle:
    post:
      operationId: settle
      summary: Correct a ticket's holds to the real cost, and free its slots
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Settlement"}
      responses:
        "200":
          description: The ticket is now settled.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [settled]
                properties:
                  settled: {type: boolean, enum: [true]}
        "400": {$ref: "#/components/responses/Wrong"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Stranger"}
        "409":
          description: The ticket is already settled, has expired, or was never issued. Nothing changed.
          content: &problem
            application/problem+json:
              schema: {$ref: "#/components/schemas/Problem"}
        "408": {$ref: "#/components/responses/Stalled"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "503":
          description: The counters cannot be reached. The ticket can be settled later.
          content: *problem
  /json:
    post:
      operationId: shouldRateLimit
      summary: Envoy's rate limit protocol, in the JSON form of Protocol Buffers
      requestBody:
        required: true
        content:
          application/json:
            schema: {type: object, description: An envoy.service.ratelimit.v3.RateLimitRequest.}
      responses:
        "200":
          description: OK.
          content: &verdict
            application/json:
              schema:
                type: object
                description: An envoy.service.ratelimit.v3.RateLimitResponse.
                required: [overallCode, statuses]
        "400": {$ref: "#/components/responses/Wrong"}
        "401": {$ref: "#/components/responses/NoToken"}
        "403": {$ref: "#/components/responses/Stranger"}
        "408": {$ref: "#/components/responses/Stalled"}
        "413": {$ref: "#/components/responses/TooLarge"}
        "429": {description: OVER_LIMIT., content: *verdict}
        "503": {description: "OVER_LIMIT, because a closed limit cannot be counted.", content: *verdict}
  /healthcheck:
    get:
      operationId: healthcheck
      summary: Whether the service is up. It depends on no store
      security: []
      responses:
        "200":
          description: It is.
          content:
            text/plain:
              schema: {type: string, enum: [OK]}
  /v1/openapi.yaml:
    get:
      operationId: describe
      summary: This file
      security: []
      responses:
        "200":
          description: This file.
          content:
            application/yaml: {}
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer, description: The policy's decide.token.}
    header: {type: apiKey, in: header, name: Weir-Token, description: The same token.}
  responses:
    Wrong: {description: "The question is wrong, and nothing was charged.", content: *problem}
    NoToken: {description: The token is missing or wrong., content: *problem}
    Stranger: {description: "There is no token, and the asker is a web page or is not on this machine.", content: *problem}
    Stalled: {description: The body stopped arriving., content: *problem}
    NoRoom: {description: Too many large bodies are waiting., content: *problem}
    TooLarge: {description: The body is over 1 MiB., content: *problem}
  schemas:
    Admission:
      type: object
      description: Give method and url, or else limits.
      additionalProperties: false
      properties:
        method: {type: string, example: POST}
        url: {type: string, description: "A path with its query, or a whole URL.", example: /v1/execute}
        headers:
          type: object
          description: The request's headers, for its credential, its attributes and the form of a refusal.
          additionalProperties: {type: string}
        limits:
          type: array
          description: The limits to pay, all or none, with no route and no authentication.
          items: {type: string}
        attributes:
          type: object
          description: Values by attribute. They replace those read from the request, but not those of a credential. ip is the address of your own peer.
          additionalProperties: {type: string}
        estimates: {$ref: "#/components/schemas/Amounts"}
    Decision:
      type: object
      additionalProperties: false
      required: [admitted, headers]
      properties:
        admitted: {type: boolean}
        headers:
          type: object
          description: Headers to put on your reply, whether admitted or not.
          additionalProperties: {type: string}
        status: {type: integer, description: The status to refuse with.}
        body: {type: string, description: The body to refuse with.}
        code: {type: string, description: Why it is refused., example: rate_limited}
        limit: {type: string, description: The limit that refused.}
        retryAfterMs: {type: integer, format: int64, description: When to come back. Absent if there is no point.}
        caller:
          type: object
          description: What the credential says, as Weir-Tenant, Weir-User, Weir-Key-Id and Weir-Tier.
          additionalProperties: {type: string}
        ticket: {type: string, description: Settle it when the call ends. Absent if there is nothing to settle.}
        expiresInMs: {type: integer, format: int64, description: How long the ticket can be settled.}
        notEnforced:
          type: array
          description: What the request's routes ask for that only the proxy and the middleware can do.
          items: {type: string, enum: [capacity, idempotency, runs, timeout]}
    Settlement:
      type: object
      additionalProperties: false
      required: [ticket]
      properties:
        ticket: {type: string}
        costs: {$ref: "#/components/schemas/Amounts"}
        failed: {type: boolean, description: "The call ended in an error, so a named unit with no cost settles at zero."}
        refund: {type: boolean, description: "The call never ran, so give back all that it was charged."}
    Amounts:
      type: object
      description: Amounts by unit. Time is in milliseconds.
      additionalProperties: {type: integer, format: int64, minimum: 0, maximum: 1000000000000000}
      example: {tokens: 150, time: 12}
    Problem:
      type: object
      required: [type, title, status, detail, code, retryable, requestId]
      additionalProperties: false
      properties:
        type: {type: string}
        title: {type: string}
        status: {type: integer}
        detail: {type: string}
        code: {type: string}
        retryable: {type: boolean}
        retryAfterMs: {type: integer, format: int64}
        requestId: {type: string}
