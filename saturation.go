package weir

// Saturation is a figure for an autoscaler: the work on offer over the last
// five seconds or so, shed requests included, as a multiple of the policy's
// capacity. 1 is full. It is 0 if the policy sets no capacity.
func (g *Gate) Saturation() float64 { return g.inner.Capacity().Saturation }
