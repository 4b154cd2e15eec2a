openapi: 3.0.3
info:
  title: Weir admin API
  version: "1"
  description: >-
    API keys, overrides and their audit trail. A change that is acknowledged is on
    disk, and reaches every node within two seconds. Every POST needs
    Content-Type: application/json, even with no body. A Weir-Actor header is
    copied to the audit trail. Requests from other web pages are refused.
security:
  - token: []
  - {}
paths:
  /api/keys:
    get:
      operationId: listKeys
      summary: List keys, oldest first
      parameters:
        - {name: tenant, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/size"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Key"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: createKey
      summary: Make a key. The answer is the only place where its secret is ever shown
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [tenant]
              properties:
                tenant: {$ref: "#/components/schemas/Name"}
                user: {$ref: "#/components/schemas/Name"}
                name: {$ref: "#/components/schemas/Name"}
                tier: {$ref: "#/components/schemas/Tier"}
                scopes: {$ref: "#/components/schemas/Scopes"}
                expires: {$ref: "#/components/schemas/End"}
      responses:
        "201": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Problem"}
  /api/keys/import:
    post:
      operationId: importKeys
      summary: Add keys by their hashes, all or none
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [keys]
              properties:
                keys:
                  type: array
                  minItems: 1
                  maxItems: 1000
                  items:
                    type: object
                    additionalProperties: false
                    required: [sha256, tenant]
                    properties:
                      sha256: {type: string, description: "Of the whole secret as callers send it, in hex"}
                      last4: {type: string, maxLength: 4}
                      tenant: {$ref: "#/components/schemas/Name"}
                      user: {$ref: "#/components/schemas/Name"}
                      name: {$ref: "#/components/schemas/Name"}
                      tier: {$ref: "#/components/schemas/Tier"}
                      scopes: {$ref: "#/components/schemas/Scopes"}
                      expires: {$ref: "#/components/schemas/End"}
      responses:
        "200":
          description: How many were added, and how many were left alone because their hash was known
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [added, known]
                properties:
                  added: {type: integer}
                  known: {type: integer}
        default: {$ref: "#/components/responses/Problem"}
  /api/keys/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    get:
      operationId: getKey
      summary: Show a key
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Problem"}
    patch:
      operationId: updateKey
      summary: Replace the fields that are given. What the key has spent stays spent
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                name: {$ref: "#/components/schemas/Name"}
                tier: {$ref: "#/components/schemas/Tier"}
                scopes: {$ref: "#/components/schemas/Scopes"}
                expires: {$ref: "#/components/schemas/End"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Problem"}
  /api/keys/{id}/rotate:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: rotateKey
      summary: Give a key a new secret. Its ID, counters and overrides stay
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                overlap: {type: string, default: 24h, description: How long the old secret goes on working}
                expires: {$ref: "#/components/schemas/End"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Problem"}
  /api/keys/{id}/revoke:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: revokeKey
      summary: End a key for good
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                oldSecrets: {type: boolean, description: End only the secrets that were rotated out}
                reason: {$ref: "#/components/schemas/Reason"}
      responses:
        "200": {$ref: "#/components/responses/Key"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides:
    get:
      operationId: listOverrides
      summary: List the numbers and blocks in force
      parameters:
        - {name: limit, in: query, description: A limit's name, schema: {type: string}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/size"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Override"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
    post:
      operationId: setOverride
      summary: Replace one caller's numbers for one limit
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [limit, numbers]
              properties:
                limit: {type: string}
                caller: {$ref: "#/components/schemas/Caller"}
                numbers: {$ref: "#/components/schemas/Numbers"}
                ends: {$ref: "#/components/schemas/End"}
                reason: {$ref: "#/components/schemas/Reason"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides/block:
    post:
      operationId: block
      summary: Refuse a caller with 403 wherever the limit applies
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [limit]
              properties:
                limit: {type: string}
                caller: {$ref: "#/components/schemas/Caller"}
                ends: {$ref: "#/components/schemas/End"}
                reason: {$ref: "#/components/schemas/Reason"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides/unblock:
    post:
      operationId: unblock
      summary: End a block, and leave the caller's numbers
      requestBody: {$ref: "#/components/requestBodies/Target"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides/reset:
    post:
      operationId: reset
      summary: Give a caller a fresh balance
      requestBody: {$ref: "#/components/requestBodies/Target"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides/clear:
    post:
      operationId: clearOverride
      summary: Remove a caller's numbers and block
      requestBody: {$ref: "#/components/requestBodies/Target"}
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/overrides/{id}:
    parameters:
      - $ref: "#/components/parameters/id"
    delete:
      operationId: clearOverrideByID
      summary: Remove an override's numbers and block
      responses:
        "200": {$ref: "#/components/responses/Override"}
        default: {$ref: "#/components/responses/Problem"}
  /api/idempotency:
    get:
      operationId: listUnknownOutcomes
      summary: List the idempotency keys whose outcome is unknown
      parameters:
        - {name: tenant, in: query, schema: {type: string}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/size"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties:
                  items:
                    type: array
                    items:
                      type: object
                      additionalProperties: false
                      required: [id, tenant, route, claimedAt, expiresAt]
                      properties:
                        id: {type: string, description: The record that an outcome_unknown answer names}
                        tenant: {type: string}
                        route: {type: string}
                        claimedAt: {$ref: "#/components/schemas/Time"}
                        expiresAt: {$ref: "#/components/schemas/Time"}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /api/idempotency/{id}/release:
    parameters:
      - $ref: "#/components/parameters/id"
    post:
      operationId: releaseIdempotencyKey
      summary: Free a key whose outcome is unknown, so that its next request makes the call
      responses:
        "200":
          description: The key is free
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [released]
                properties:
                  released: {type: string, description: The record's ID}
        default: {$ref: "#/components/responses/Problem"}
  /api/audit:
    get:
      operationId: listEvents
      summary: List the changes of the last 400 days, newest first
      parameters:
        - {name: subject, in: query, description: The ID of a key or an override, schema: {type: string}}
        - $ref: "#/components/parameters/after"
        - $ref: "#/components/parameters/size"
      responses:
        "200":
          description: One page
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [items]
                properties:
                  items: {type: array, items: {$ref: "#/components/schemas/Event"}}
                  next: {$ref: "#/components/schemas/Next"}
        default: {$ref: "#/components/responses/Problem"}
  /api/capacity:
    get:
      operationId: readCapacity
      summary: Read this node's saturation, and the queue of each upstream
      responses:
        "200":
          description: A saturation of 1 is full. With no capacity in the policy it is 0, and no upstream is listed
          content:
            application/json:
              schema:
                type: object
                required: [saturation, upstreams]
                properties:
                  saturation: {type: number}
                  upstreams:
                    type: array
                    items:
                      type: object
                      required: [upstream, saturation, slots, running, waiting, admitted, shed, abandoned]
                      properties:
                        upstream: {type: string}
                        saturation: {type: number}
                        slots: {type: integer}
                        running: {type: integer}
                        waiting: {type: integer}
                        auto: {type: string, enum: [starting, coping, growing, full, probing, slower, failing]}
                        admitted: {type: integer}
                        shed: {type: integer}
                        abandoned: {type: integer}
        default: {$ref: "#/components/responses/Problem"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: "admin.token, if the policy sets one"}
  parameters:
    id: {name: id, in: path, required: true, schema: {type: string}}
    after: {name: after, in: query, description: The next of the page before, schema: {type: string}}
    size: {name: size, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
  requestBodies:
    Target:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [limit]
            properties:
              limit: {type: string}
              caller: {$ref: "#/components/schemas/Caller"}
              reason: {$ref: "#/components/schemas/Reason"}
  responses:
    Key:
      description: The key as it now stands
      content: {application/json: {schema: {$ref: "#/components/schemas/Key"}}}
    Override:
      description: The override as it now stands
      content: {application/json: {schema: {$ref: "#/components/schemas/Override"}}}
    Problem:
      description: >-
        400 for bad input, 401 for a wrong token, 403 for another web page or host name, 404,
        409 for a key that is revoked or has expired, 413, 415, or 503 with the database down
      content:
        application/problem+json:
          schema:
            type: object
            required: [title, status, detail]
            properties:
              title: {type: string}
              status: {type: integer}
              detail: {type: string}
  schemas:
    Name: {type: string, maxLength: 255}
    Reason: {type: string, maxLength: 1000}
    Tier: {type: string, description: "One that the policy declares, or empty for none"}
    Scopes: {type: array, maxItems: 100, items: {type: string}}
    End: {type: string, description: "A duration from now (90d), a date (its start, in UTC), an RFC 3339 time, or never"}
    Time: {type: string, format: date-time}
    Next: {type: string, description: Pass it as after. It is absent on the last page}
    Caller:
      type: object
      description: A value for each attribute in the limit's per. In an answer, one that may be a secret reads (hidden)
      additionalProperties: {type: string}
    Figure:
      oneOf: [{type: string}, {type: integer}]
    Numbers:
      type: object
      description: Spelled as in a policy. Those left out stay as the caller's tier has them
      additionalProperties: false
      properties:
        rate: {type: string}
        burst: {$ref: "#/components/schemas/Figure"}
        grow_step: {type: string}
        grow_max: {type: string}
        limit: {$ref: "#/components/schemas/Figure"}
        period: {type: string}
    Key:
      type: object
      additionalProperties: false
      required: [id, last4, name, tenant, user, tier, scopes, created, status]
      properties:
        id: {type: string}
        key: {type: string, description: "The secret, only from createKey and rotateKey"}
        last4: {type: string}
        name: {type: string}
        tenant: {type: string}
        user: {type: string}
        tier: {type: string}
        scopes: {$ref: "#/components/schemas/Scopes"}
        status: {type: string, enum: [active, expired, revoked]}
        created: {$ref: "#/components/schemas/Time"}
        expires: {$ref: "#/components/schemas/Time"}
        revoked: {$ref: "#/components/schemas/Time"}
        lastUsed: {$ref: "#/components/schemas/Time"}
        overlapEnds: {$ref: "#/components/schemas/Time"}
    Override:
      type: object
      additionalProperties: false
      required: [id, limit, limitIdentity, caller, updated, resets, applies]
      properties:
        id: {type: string}
        limit: {type: string}
        limitIdentity: {type: string, description: "The limit's name, shape, unit and per when the override was made"}
        applies: {type: boolean, description: Whether the policy still has such a limit}
        caller: {$ref: "#/components/schemas/Caller"}
        numbers: {$ref: "#/components/schemas/Numbers"}
        reason: {type: string}
        ends: {$ref: "#/components/schemas/Time"}
        block:
          type: object
          additionalProperties: false
          properties:
            reason: {type: string}
            ends: {$ref: "#/components/schemas/Time"}
        resets: {type: integer}
        updated: {$ref: "#/components/schemas/Time"}
    Event:
      type: object
      additionalProperties: false
      required: [revision, at, actor, action, subject, detail]
      properties:
        revision: {type: integer}
        at: {$ref: "#/components/schemas/Time"}
        actor: {type: string}
        action: {type: string, example: key.revoke}
        subject: {type: string}
        detail: {type: string, description: "What was asked for, as JSON"}
