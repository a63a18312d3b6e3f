package model

import (
	"bytes"
	"io"
	"sync"
)

// smallBody is about what net/http can send with the headers in one write.
const smallBody = writeBuffer - 256

var spareBodies = sync.Pool{New: func() any { return new(bytes.Buffer) }}

func newBody(r request) (body io.ReadCloser, size int, err error) {
	encoded := spareBodies.Get().(*bytes.Buffer)
	encoded.Reset()
	if err := r.encode(encoded); err != nil {
		return nil, 0, err
	}
	if size = encoded.Len(); size > smallBody {
		return io.NopCloser(&unsent{encoded}), size, nil
	}
	defer spareBodies.Put(encoded)
	// With any reader that it does not know, net/http sends the headers in a write of their own.
	return io.NopCloser(bytes.NewReader(bytes.Clone(encoded.Bytes()))), size, nil
}

// An unsent reads a large body, and lets go of it once all is read, since the reply can take minutes.
type unsent struct{ rest *bytes.Buffer }

func (u *unsent) Read(p []byte) (int, error) {
	if u.rest == nil {
		return 0, io.EOF
	}
	n, _ := u.rest.Read(p) // it is not empty
	if u.rest.Len() > 0 {
		return n, nil
	}
	spareBodies.Put(u.rest)
	u.rest = nil
	return n, io.EOF
}
