// Package web holds the dashboard's files. plot.js and theme.css need no server
// and no other file, so a report can carry them inline.
package web

import "embed"

// Files is the page and all that it loads.
//
//go:embed *.html *.js *.css *.svg
var Files embed.FS
