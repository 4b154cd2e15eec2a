// Package weir is admission control for multi-tenant HTTP APIs. It budgets what
// each tenant really costs, in calls, tokens and server time, sheds overload
// onto whoever causes it, and tells refused callers when to return.
//
// Load a [Policy] from a file, or declare one with [NewPolicy], and make a
// [Gate] from it. A gate has three ways in:
//
//   - [Gate.Handler] is net/http middleware, and does all that weir serve does for a request.
//   - [Gate.Admit] and [Decision.Done] are for work that is not HTTP.
//   - [Gate.Limiter] is one limit with a plain key.
//
// Counters are in memory unless the policy names Redis or Valkey. This package
// links no database driver: pass [WithCounters] or [WithRecords] for those.
package weir
