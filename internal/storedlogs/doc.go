// Package storedlogs has only tests. They check that the conversations in testdata go on as
// they would have in the release that recorded them.
//
// The tests also write those fixtures. They use no more than the API of 759c290, so that they
// can be copied into a release's tree and run there. See testdata/README.md.
package storedlogs
