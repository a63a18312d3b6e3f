package limiter

// raiseAfter is how many calls must end, for each that may run at once, before one more may.
const raiseAfter = 16

// crowding bounds the calls at once at a server whose calls share its memory. Such a server accepts
// them all, and then fails them all, so its failures show no pace and no ceiling. The zero value is no limit.
type crowding struct {
	limit  int
	latest int // the number of the last attempt that started before limit was halved
	ended  int // calls since limit changed
}

func (c *crowding) full(calls int) bool { return c.limit > 0 && calls >= c.limit }

// halve notes that an attempt failed among that many calls. Those that fail together count once.
func (c *crowding) halve(number, latest, calls int) {
	if number > c.latest {
		*c = crowding{limit: max(1, calls/2), latest: latest}
	}
}

func (c *crowding) done() {
	if c.ended++; c.limit > 0 && c.ended >= raiseAfter*c.limit {
		c.limit, c.ended = c.limit+1, 0
	}
}
