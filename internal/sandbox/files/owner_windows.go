package files

import "io/fs"

func owner(fs.FileInfo) (uid, gid int) { return -1, -1 }

func hasOtherNames(fs.FileInfo) bool { return false }
