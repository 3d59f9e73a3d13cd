// Command echo is the workload of the cluster tests. It says who it is and whom it sees, asks
// other pods the same, and keeps files in /data.
package main

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

const dataDir = "/data"

func main() {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{Port: 8080})
	if err != nil {
		log.Fatal(err)
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			log.Fatal(err)
		}
		go serve(conn)
	}
}

// serve answers one request. It takes both versions of the PROXY protocol, and none.
func serve(conn net.Conn) {
	defer conn.Close()
	reader := bufio.NewReader(conn)
	client := proxiedClient(reader)
	if client == "" {
		client, _, _ = net.SplitHostPort(conn.RemoteAddr().String())
	}
	request, err := http.ReadRequest(reader)
	if err != nil {
		return
	}
	status := http.StatusOK
	body, err := answer(request, client)
	if err != nil {
		status, body = http.StatusInternalServerError, []byte(err.Error())
	}
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 %d %s\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s",
		status, http.StatusText(status), len(body), body)
}

func proxiedClient(reader *bufio.Reader) string {
	const version2, headerSize = "\r\n\r\n\x00\r\nQUIT\n", 16
	start, _ := reader.Peek(headerSize)
	switch {
	case bytes.HasPrefix(start, []byte("PROXY TCP")):
		line, _ := reader.ReadString('\n')
		return strings.Fields(line)[2]
	case len(start) == headerSize && bytes.HasPrefix(start, []byte(version2)):
		header := make([]byte, headerSize+int(binary.BigEndian.Uint16(start[14:])))
		if _, err := io.ReadFull(reader, header); err == nil && len(header) >= headerSize+net.IPv4len {
			return net.IP(header[headerSize:][:net.IPv4len]).String()
		}
	}
	return ""
}

func answer(request *http.Request, client string) ([]byte, error) {
	file := filepath.Join(dataDir, "file")
	switch request.URL.Path {
	case "/write":
		err := os.WriteFile(file, []byte(request.FormValue("text")), 0o600)
		syscall.Sync()
		return nil, err
	case "/read":
		return os.ReadFile(file)
	case "/size":
		var stats syscall.Statfs_t
		err := syscall.Statfs(dataDir, &stats)
		return fmt.Append(nil, stats.Blocks*uint64(stats.Bsize)), err
	case "/ask":
		peer := "http://" + net.JoinHostPort(request.FormValue("pod"), "8080")
		response, err := (&http.Client{Timeout: 20 * time.Second}).Get(peer)
		if err != nil {
			return nil, err
		}
		defer response.Body.Close()
		return io.ReadAll(response.Body)
	}
	return fmt.Append(nil, os.Getenv("NODE"), " ", client), nil
}
