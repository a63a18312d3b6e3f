package sandbox_test

import (
	"os"
	"strings"
	"testing"

	"github.com/troupe/troupe/internal/must"
	"github.com/troupe/troupe/internal/sandbox"
)

func TestOrdinaryWork(t *testing.T) {
	for _, c := range []struct{ name, needs, script, want string }{
		{"git", "git", `git init -q . && echo a >f && git add f && git commit -qm first && git clone -q . $TMPDIR/copy && git -C $TMPDIR/copy log --format=%s`, "first"},
		{"streams", "cat", `cat <(echo a) | cat >/dev/stdout; echo b >/dev/stderr; cat /dev/stdin; cat <<<c`, "a\nc"},
		{"mktemp", "mktemp", `f=$(mktemp) && echo a >$f && mkdir d && mv $f d/f && ln d/f g && cat g`, "a"},
		{"chmod", "chmod", `echo 'echo a' >f && chmod +x f && ./f`, "a"},
		{"tar", "tar", `mkdir a b && echo x >a/f && ln -s f a/l && chmod 640 a/f && touch -d @1000 a/f && touch -hd @2000 a/l &&
			tar -cf - a | tar -C b -xpf - && cp -a b/a c && stat -c '%a %Y' c/f c/l`, "640 1000\n777 2000"},
		{"tail", "tail", `echo a >f; sleep 0.1 & tail -s 0.05 --pid $! -f f`, "a"},
		{"devices", "touch", `touch /dev/null && echo a >/dev/shm/troupe-test && cat /dev/shm/troupe-test`, "a"},
		{"names", "id", `id -un >/dev/null && df . >/dev/null && nproc >/dev/null && nice -n 1 echo a`, "a"},
		{"ps", "pgrep", `sleep 401 & until pgrep -fx 'sleep 401' >/dev/null; do :; done; ps -o args= -p $!; pkill -P $$`, "sleep 401"},
		{"terminal", "script", `script -qec 'test -t 0 && echo a >/dev/tty' /dev/null`, "a"},
		{"c", "cc", `echo 'int main(){return 7;}' >a.c && cc a.c && ./a.out; echo $?`, "7"},
		{"node", "node", `node -e 'process.memoryUsage(); console.log(child_process.execSync("echo a") + os.cpus()[0].model.slice(0, 0))'`, "a"},
		{"python", "python3", `cat >a.py <<END
import asyncio, multiprocessing as mp, os, pty, ssl
from multiprocessing import shared_memory
async def main():
    child = await asyncio.create_subprocess_exec("true")
    return await child.wait()
if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        with mp.get_context(method).Pool(2) as pool:
            assert pool.map(abs, [-1, -2]) == [1, 2]
    with mp.Manager() as manager:
        assert manager.list([1])[0] == 1
    shared_memory.SharedMemory(create=True, size=10).unlink()
    assert os.isatty(pty.openpty()[1])
    print(asyncio.run(main()))
END
			python3 a.py`, "0"},
	} {
		t.Run(c.name, func(t *testing.T) {
			needs(t, c.needs)
			must.Equal(t, open(t, byDefault).ok(c.script), c.want)
		})
	}
}

func TestScriptOfAnyLength(t *testing.T) {
	bothWays(t, func(t *testing.T, opts sandbox.Options) {
		text := strings.Repeat("é\\ $x\t'\x01\n", 300_000)
		s := open(t, opts)
		s.ok("cat >f <<'END'\n" + text + "END")
		must.True(t, string(must.Get(os.ReadFile(s.dir+"/f"))) == text, "the script arrives unchanged")
	})
}
