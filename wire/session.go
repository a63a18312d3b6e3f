package wire

import (
	"errors"
	"fmt"
	"strings"
)

// maxSessionID leaves the runtime room for its suffixes in a file name of 255 bytes.
const maxSessionID = 240

// CheckSessionID returns an error if the runtime could not use id. The runtime puts
// the id in an HTTP header and, escaped, in a file name.
func CheckSessionID(id string) error {
	if id == "" {
		return errors.New("session id is empty")
	}
	escaped := 0
	for _, c := range id {
		switch {
		case c < ' ' || c > '~':
			return fmt.Errorf("session id holds %q: only printable ASCII fits an HTTP header", c)
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', strings.ContainsRune("._-", c):
			escaped++
		default:
			escaped += len("~0020")
		}
	}
	if escaped > maxSessionID {
		return fmt.Errorf("session id makes a file name of %d bytes, over %d (punctuation other than . _ - counts five)", escaped, maxSessionID)
	}
	return nil
}
