# Throttling in the style of the Agilix Buzz API, on three axes that a client
# tells apart by the body's code and the headers:
#
#   processing time   429 TimeLimit           X-Provisioned-Ms*
#   call counts       429 RateLimit           X-RateLimit-*
#   server busy       503 ServerOverwhelmed
#
# The rates of time, the three hosts and the five-minute windows follow Buzz.
# Its daily expectations of 8 and 2 hours are read here as the buckets' depths.
# The counts, and which commands pay them, are placeholders for your own.

upstream: http://127.0.0.1:3000
dialect: buzz
headers: [x-ratelimit]

# Support raises one customer's numbers, live, with `weir override` or this API.
admin: {listen: 127.0.0.1:9090}
records: sqlite

# The proxy in front authenticates the session, and says whose it is.
trusted_proxies: [127.0.0.1/32]

attributes:
  tenant: {header: X-Customer-Id}
  user: {header: X-User-Id}
  account: {json: request.username, lowercase: true}

limits:
  # Each host has a budget of its own, so background work is stopped first.
  interactive-time:
    per: [tenant]
    unit: time
    bucket: {rate: 1000ms/s, burst: 8h, grow: {step: 5ms/s, max: 10000ms/s}}
    on_failure: open
  background-time:
    per: [tenant]
    unit: time
    bucket: {rate: 1000ms/s, burst: 2h, grow: {step: 5ms/s, max: 10000ms/s}}
    on_failure: open

  # An anonymous caller has no user, and so is counted by address.
  login:
    per: [user]
    window: {limit: 50, period: 5m}
    on_failure: closed
  # Guesses at one account add up, wherever they come from.
  login-account:
    per: [account]
    window: {limit: 10, period: 5m}
    on_missing: refuse
    on_failure: closed
  passwords:
    per: [user]
    window: {limit: 10, period: 5m}
    on_failure: closed
  ai:
    per: [user]
    window: {limit: 30, period: 5m}
    on_failure: open

  backoff-test:
    random: {refuse: 0.5, retry_after: 2s}
    on_failure: open

# While autoscaling catches up, the excess is shed from whoever causes it.
capacity:
  concurrency: auto
  fair_by: tenant
  queue: {wait: 1s, size: 1000}

routes:
  - match: GET /health
    limits: []
    priority: critical
    final: true

  # Only sensitive and AI commands are counted. They also pay their host's limit, below.
  - name: login
    match: /cmd
    query: {cmd: login}
    limits: [login, login-account]
  # Commands that name the same limit share one counter.
  - name: reset-password
    match: /cmd
    query: {cmd: resetpassword}
    limits: [passwords]
  - name: update-password
    match: /cmd
    query: {cmd: updatepassword}
    limits: [passwords]
  - name: generate
    match: /cmd
    query: {cmd: generate}
    limits: [ai]

  - name: interactive
    match: api.example.com/
    limits: [interactive-time]
  - name: background
    match: background.example.com/
    limits: [background-time]
    priority: background
  # Serves real data but refuses at random, for testing a client's backoff.
  - name: backoff-test
    match: backoff-test.example.com/
    limits: [backoff-test, interactive-time]
