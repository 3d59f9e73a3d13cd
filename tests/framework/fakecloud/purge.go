package fakecloud

import "time"

// PurgeServer deletes a server and leaves no trace of it for changes-since, as on a cloud that
// archives deleted rows at once or has lost its database.
func (c *Cloud) PurgeServer(id string) {
	defer c.lock()()
	server := c.state.Servers.mustGet(id)
	c.removeServer(server)
	server.Updated = time.Time{}.Format(zuluSeconds)
}
