// Package route finds every pattern that a request could mean.
//
// A limiter sits in front of a server whose router it does not know. One server
// ignores letter case, another merges slashes, drops ;params, or decodes %2F
// before it routes. Picking one normal form is wrong for some of them: split
// /files/a%2Fb and it escapes /files/{name}; keep it whole and it escapes
// /files/a/b. So the package does not pick. It lists the readings of a request,
// each what some real server would make of it, and a pattern matches if it fits
// any of them.
//
// That is safe for whatever adds a duty. For whatever grants a favour, such as
// stopping at a final route, the opposite is needed, so each match also says
// whether it is exact: the request is spelled as the pattern is, and the pattern
// fits every reading.
//
// Patterns are kept in a tree of path segments, one tree for each host and one
// for patterns that name none. A node finds its literal children by hash, and
// has at most one wildcard child, so a walk visits each node at most once and
// costs the same however many siblings there are. Patterns that end at one node
// and differ by query are filed under their rarest condition.
//
// Nearly every path has one reading, itself. A single pass over its bytes proves
// that, and it is then walked in place with no allocation. Any other path pays
// for its readings, whose number and total size are capped.
package route
