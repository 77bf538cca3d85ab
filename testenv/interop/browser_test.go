//go:build interop

package interop

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// browser is a tab of headless Chromium, driven over a pipe by the DevTools protocol.
type browser struct {
	t        *testing.T
	commands *os.File
	pipe     *os.File
	messages *bufio.Reader
	lastID   int
	session  string
	// complaints are uncaught exceptions and refusals by the content security policy.
	complaints []string
}

// chromium returns Debian's Chromium, which it installs if the machine has none. That happens once,
// as a second apt-get would fail, and a browser that is half installed is on the path already.
var chromium = sync.OnceValues(func() (string, error) {
	for _, name := range []string{"chromium", "chromium-browser", "google-chrome"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	for _, arguments := range [][]string{{"update"}, {"install", "--no-install-recommends", "chromium"}} {
		command := append([]string{"env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "--yes", "--quiet", "--option", "DPkg::Lock::Timeout=300"}, arguments...)
		if os.Geteuid() != 0 {
			command = append([]string{"sudo", "--non-interactive"}, command...)
		}
		if said, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return "", fmt.Errorf("there is no Chromium, and %s failed: %w\n%s", command, err, said)
		}
	}
	return exec.LookPath("chromium")
})

func openBrowser(t *testing.T) *browser {
	path, err := chromium()
	require.NoError(t, err)
	theirCommands, commands, err := os.Pipe()
	require.NoError(t, err)
	messages, theirMessages, err := os.Pipe()
	require.NoError(t, err)
	// Not t.TempDir: Chromium's helpers may still write to the profile for a moment after it has gone.
	home, err := os.MkdirTemp("", "frazil-chromium-")
	require.NoError(t, err)
	process := exec.Command(path, "--headless", "--remote-debugging-pipe", "--user-data-dir="+filepath.Join(home, "profile"),
		"--disable-gpu", "--disable-dev-shm-usage", "--no-first-run", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "about:blank")
	if os.Geteuid() == 0 {
		process.Args = append(process.Args, "--no-sandbox") // It does not start as root otherwise.
	}
	process.Env, process.ExtraFiles = append(os.Environ(), "HOME="+home), []*os.File{theirCommands, theirMessages}
	require.NoError(t, process.Start())
	theirCommands.Close()
	theirMessages.Close()
	t.Cleanup(func() {
		commands.Close() // which ends it
		defer time.AfterFunc(20*time.Second, func() { _ = process.Process.Kill() }).Stop()
		_ = process.Wait()
		messages.Close()
		os.RemoveAll(home)
	})

	b := &browser{t: t, commands: commands, pipe: messages, messages: bufio.NewReader(messages)}
	var tab struct{ TargetID, SessionID string }
	b.call("Target.createTarget", map[string]any{"url": "about:blank"}, &tab)
	b.call("Target.attachToTarget", map[string]any{"targetId": tab.TargetID, "flatten": true}, &tab)
	b.session = tab.SessionID
	b.call("Runtime.enable", nil, nil)
	b.call("Log.enable", nil, nil)
	return b
}

func (b *browser) call(method string, parameters map[string]any, result any) {
	b.t.Helper()
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int            `json:"id"`
		Session string         `json:"sessionId,omitempty"`
		Method  string         `json:"method"`
		Params  map[string]any `json:"params,omitempty"`
	}{b.lastID, b.session, method, parameters})
	require.NoError(b.t, err)
	_, err = b.commands.Write(append(command, 0))
	require.NoError(b.t, err)
	require.NoError(b.t, b.pipe.SetReadDeadline(time.Now().Add(3*time.Minute)))
	for {
		text, err := b.messages.ReadBytes(0)
		require.NoError(b.t, err, "waiting for %s", method)
		var message struct {
			ID            int
			Method        string
			Params        struct{ Entry struct{ Source string } }
			Result, Error json.RawMessage
		}
		require.NoError(b.t, json.Unmarshal(text[:len(text)-1], &message))
		if message.Method == "Runtime.exceptionThrown" || message.Params.Entry.Source == "security" {
			b.complaints = append(b.complaints, string(text))
		}
		if message.ID == b.lastID {
			require.Nil(b.t, message.Error, "%s: %s", method, message.Error)
			if result != nil {
				require.NoError(b.t, json.Unmarshal(message.Result, result))
			}
			return
		}
	}
}

func (b *browser) visit(url string) {
	b.call("Page.navigate", map[string]any{"url": url}, nil)
}

// eval returns the value of a JavaScript expression, or nil if it throws.
func (b *browser) eval(expression string) any {
	b.t.Helper()
	var answer struct{ Result struct{ Value any } }
	b.call("Runtime.evaluate", map[string]any{"expression": expression, "returnByValue": true}, &answer)
	return answer.Result.Value
}

// await waits until an expression is true.
func (b *browser) await(expression string) {
	b.t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); b.eval(expression) != true; time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("never true: %s\nthe page says: %s\n%s", expression, b.eval("document.body.innerText"), b.complaints)
		}
	}
}

// text returns what the first element that matches a selector shows.
func (b *browser) text(selector string) string {
	b.t.Helper()
	text, _ := b.eval(fmt.Sprintf("document.querySelector(%q).innerText", selector)).(string)
	return text
}

// awaitText waits until the first element that matches a selector shows some words, and returns its text.
// The element must be in view: a hidden one still has the text of the last time that it was drawn.
func (b *browser) awaitText(selector, words string) string {
	b.t.Helper()
	b.await(fmt.Sprintf("((e) => e.checkVisibility() && e.innerText.includes(%q))(document.querySelector(%q))", words, selector))
	return b.text(selector)
}

// click clicks the link or button that has this text.
func (b *browser) click(label string) {
	b.t.Helper()
	const script = `([...document.querySelectorAll("a, button")].find((e) => e.checkVisibility() && e.textContent === %q).click(), true)`
	require.Equal(b.t, true, b.eval(fmt.Sprintf(script, label)), label)
}

// press presses keys as a keyboard does.
func (b *browser) press(keys ...string) {
	for _, key := range keys {
		code := map[string]int{"Tab": 9, "Enter": 13, "End": 35, "ArrowDown": 40}[key]
		event := map[string]any{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code}
		if key == "Enter" {
			event["text"] = "\r"
		}
		b.call("Input.dispatchKeyEvent", event, nil)
		event["type"] = "keyUp"
		b.call("Input.dispatchKeyEvent", event, nil)
	}
}

// tabTo presses Tab until the focus is on an element that matches a selector.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for presses := 0; b.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) != true; presses++ {
		require.Less(b.t, presses, 40, "Tab does not reach %s", selector)
		b.press("Tab")
	}
}

// download clicks a button, and returns the content of the file that it saves.
func (b *browser) download(label, name string) string {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), name)
	b.call("Browser.setDownloadBehavior", map[string]any{"behavior": "allow", "downloadPath": filepath.Dir(path)}, nil)
	b.click(label)
	var content []byte
	require.Eventually(b.t, func() bool {
		content, _ = os.ReadFile(path)
		return len(content) > 0
	}, time.Minute, 50*time.Millisecond)
	return string(content)
}

func (b *browser) resize(width, height int, scale float64) {
	b.call("Emulation.setDeviceMetricsOverride",
		map[string]any{"width": width, "height": height, "deviceScaleFactor": scale, "mobile": width < 500}, nil)
}

func (b *browser) screenshot(path string) {
	var image struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &image)
	require.NoError(b.t, os.WriteFile(path, image.Data, 0o666))
}
