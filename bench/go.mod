module github.com/weir/weir/bench

go 1.26.0

require (
	github.com/gofrs/flock v0.13.2
	github.com/weir/weir v0.0.0
)

replace github.com/weir/weir => ../
