"""Requests that are conditional on a stream's `uid` or `revision`."""

from tests.feeds import draw_images


def get_summary(feed):
    return feed.get(f"/streams/{feed.name}")


def test_a_request_with_an_erased_uid_neither_creates_a_stream_nor_changes_a_recreated_one(feed):
    def send_changes(uid):
        params = {"stream_uid": uid}
        responses = (
            feed.request("PUT", f"/streams/{feed.name}", params, json={"stale_after": 7}),
            feed.request("PATCH", "/environments/0", params, json={"status": "fault"}),
        )
        return [response.status_code for response in responses]

    feed.configure(learn="off")
    feed.send(draw_images(0, 8))
    old_uid = get_summary(feed)["uid"]
    feed.http.delete(f"/streams/{feed.name}")
    assert send_changes(old_uid) == [410, 410]
    assert feed.request("GET", "/status").status_code == 404

    feed.send(draw_images(0, 8))
    assert send_changes(old_uid) == [410, 410]
    summary = get_summary(feed)
    assert (summary["status"], summary["options"]["stale_after"]) == ("normal", 300)
    assert send_changes(summary["uid"]) == [200, 200]


def test_options_are_set_only_at_the_given_revision(feed):
    def set_stale_after(seconds, revision):
        return feed.request("PUT", f"/streams/{feed.name}", {"revision": revision}, json={"stale_after": seconds})

    assert set_stale_after(6, revision=1).status_code == 404
    revision = feed.configure(learn="off").json()["revision"]
    feed.send(draw_images(0, 8))  # a batch does not change the revision
    assert set_stale_after(7, revision).json()["revision"] > revision
    assert set_stale_after(8, revision).status_code == 409
    assert get_summary(feed)["options"]["stale_after"] == 7
