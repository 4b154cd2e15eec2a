package client_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"github.com/weir/weir/client"
)

func ExampleTransport() {
	var calls atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if calls.Add(1) == 1 {
			w.Header().Set("Retry-After-Ms", "20")
			w.WriteHeader(http.StatusTooManyRequests)
		}
	}))
	defer server.Close()

	api := &http.Client{Transport: &client.Transport{}}
	resp, err := api.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status, "after", calls.Load(), "attempts")
	// Output: 200 OK after 2 attempts
}

func ExampleInspect() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Retry-After", "3600")
		fmt.Fprint(w, `{"response":{"code":"TimeLimit"}}`)
	}))
	defer server.Close()

	api := &http.Client{Transport: &client.Transport{MaxWait: time.Minute}}
	resp, err := api.Get(server.URL)
	if err != nil {
		panic(err)
	}
	defer resp.Body.Close()
	if refusal := client.Inspect(resp); refusal != nil && refusal.Kind != client.Final {
		fmt.Println(refusal, "for", refusal.Wait)
	}
	// Output: time budget (200 TimeLimit) for 1h0m0s
}

func ExampleAccepted() {
	mux := http.NewServeMux()
	mux.HandleFunc("POST /v1/execute", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/v1/runs/1")
		w.WriteHeader(http.StatusAccepted)
	})
	mux.HandleFunc("GET /v1/runs/1", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, `{"status":"completed"}`) })
	mux.HandleFunc("GET /v1/runs/1/events", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "id: 1\nevent: request.accepted\ndata: {}\n\nid: 2\nevent: run.completed\ndata: {}\n\n")
	})
	server := httptest.NewServer(mux)
	defer server.Close()
	ctx, api := context.Background(), &http.Client{Transport: &client.Transport{}}

	resp, err := api.Post(server.URL+"/v1/execute", "application/json", strings.NewReader(`{"mode":"task"}`))
	if err != nil {
		panic(err)
	}
	run, err := client.Accepted(api, resp)
	if err != nil {
		panic(err)
	}
	status, err := run.Wait(ctx, func(e client.Event) { fmt.Println(e.ID, e.Type) })
	fmt.Println(status.State, err)
	// Output:
	// 1 request.accepted
	// 2 run.completed
	// completed <nil>
}

func ExampleNewSchedule() {
	nightly, err := client.NewSchedule("acme-export", client.ScheduleOptions{Every: 24 * time.Hour})
	if err != nil {
		panic(err)
	}
	at := time.Date(2027, time.March, 13, 5, 0, 0, 0, time.UTC)
	for range 2 {
		at = nightly.Next(at)
		fmt.Println(at)
	}
	fmt.Println(nightly.Cron())
	// Output:
	// 2027-03-13 03:49:29 -0500 EST
	// 2027-03-14 03:49:29 -0400 EDT
	// 49 3 * * *
}

func ExampleRun_Events() {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/event-stream")
		fmt.Fprint(w, "id: 8\nevent: progress\ndata: 90%\n\nid: 9\nevent: run.completed\ndata: {}\n\n")
	}))
	defer server.Close()

	// Another process kept the run's URL, and the id of the last event that it handled.
	run := &client.Run{URL: server.URL + "/v1/runs/1", Header: http.Header{"Authorization": {"Bearer KEY"}}}
	for event, err := range run.Events(context.Background(), "7") {
		if err != nil {
			panic(err)
		}
		fmt.Println(event.ID, event.Type, event.Data)
	}
	// Output:
	// 8 progress 90%
	// 9 run.completed {}
}
