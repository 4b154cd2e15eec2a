package records

// Replies keeps idempotency claims, stored replies and runs.
type Replies interface{}
