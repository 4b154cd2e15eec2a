package records

// reserve is the room on a disk that new keyed calls may not use. It is for the
// replies of those that are running, and for revocations. A small disk keeps an eighth.
const reserve = 256 << 20

// Room returns the bytes that are free on the disk that holds path, and how many of
// them are the reserve. Both are zero if the system does not say.
func Room(path string) (free, reserved int64) {
	free, size := diskSpace(path)
	return free, min(reserve, size/8)
}
