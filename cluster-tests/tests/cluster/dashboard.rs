//! The dashboard, in a real browser.

use crate::browser::Browser;
use crate::http::{Api, job};
use muster_cluster_tests::{AWAIT_GATE, Cluster};
use serde_json::json;

const MARKUP: &str = "<img src=x onerror=window.ran=1><script>window.ran=1</script>";

#[test]
fn it_shows_the_cluster_live_and_users_text_stays_text() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = Cluster::hybrid();
    cluster.sh("muster plugin load fifo --shadow");
    let running = cluster.running("-J '<script>' -p gpu -N1 -w gnode1 -G3 -t 20", AWAIT_GATE);
    browser.open(&cluster.sh("muster token --link"));
    browser.expect("#link", &["live"]);
    assert_eq!(browser.eval("location.hash"), "");
    browser.expect("[data-switch=leaf1] .node", &["gnode1", "ib01", "ib02"]);
    browser.expect(".node.mixed", &["gnode1"]);
    assert_eq!(
        browser.eval("document.querySelector('.node.mixed').style.getPropertyValue('--gpus')"),
        "75.00%"
    );
    browser.expect("#gpus-tile p", &["3of 18"]);
    browser.expect("#jobs td:nth-child(2)", &["<script>"]);

    let waiting =
        cluster.submit(&format!("-J later --comment='{MARKUP}' -p gpu -N1 -w gnode1 -G4 -t 20"), "true");
    cluster.submit("-J small -p gpu -N1 -w gnode1 -G1 -t 5", AWAIT_GATE);
    cluster.sh(&format!("scontrol update node=ib03 state=drain reason='{MARKUP}'"));
    browser.expect("#jobs td:nth-child(2)", &["<script>", "small", "later"]);
    browser.expect(".run.started", &["<script>", "small"]);
    browser.expect(".run.planned", &["later"]);
    browser.click(&format!("#jobs [data-job='{waiting}']"));
    browser.expect_words("dialog dd", MARKUP);
    browser.expect_words(".why", "It should start in");
    browser.click("#close");
    browser.click(".node.drained");
    browser.expect("dialog h2", &["Node ib03"]);
    browser.expect_words("dialog dd", &format!("drained{MARKUP}"));
    browser.click("#close");
    browser.fill("#search", "<SCRIPT> gnode1");
    browser.expect("#jobs td:first-child", &[&running]);

    browser.expect_words("[data-plugin=backfill] .number", "s");
    browser.expect("[data-plugin=fifo] .badge", &["shadow"]);
    browser.expect_words("#shadows tbody", "gnode1");
    assert_eq!(
        browser.eval("[window.ran ?? 0, document.scripts.length, document.images.length]"),
        json!([0, 1, 1])
    );
    assert_eq!(browser.errors(), [""; 0]);
    let origin = Api::of(&cluster, "").url;
    assert!(
        browser.urls_fetched().iter().all(|url| url.starts_with(&origin)),
        "{:?}",
        browser.urls_fetched()
    );
    // Even a slip in the page's own code could not make markup of text.
    assert_eq!(
        browser.eval("try { document.body.innerHTML = 'x' } catch (error) { error.name }"),
        "TypeError"
    );

    cluster.kill(&["controller"]);
    browser.expect("#link", &["reconnecting"]);
    cluster.resume();
    cluster.open_gate();
    browser.expect("#jobs td", &["No job matches."]);
    cluster.sh("muster token --revoke");
    browser.expect_words("#refusal", "revoked");
    browser.expect("main", &[]);
}

#[test]
fn a_long_queue_is_paged_and_searched_by_the_controller() {
    let Some(mut browser) = Browser::start() else { return };
    let cluster = Cluster::small();
    let api = Api::of(&cluster, "");
    for thousand in 0..3 {
        api.submit(
            (0..1000).map(|at| job(&cluster, &["-H", "-J", &format!("part-{thousand}-{at}")], "true")),
        );
    }
    browser.open(&api.url);
    browser.fill("#token", "wrong");
    browser.click("#sign-in button");
    browser.expect_words("#refusal", "this is not a token");
    browser.fill("#token", &api.token);
    browser.click("#sign-in button");
    browser.expect("#range", &["1–20 of 3,000"]);
    browser.click("#next");
    browser.expect("#jobs tr:first-child td:first-child", &["21"]);
    assert!(browser.eval("document.querySelectorAll('*').length").as_u64().unwrap() < 1000);
    browser.fill("#search", "part-2-999");
    browser.expect("#jobs td:first-child", &["3000"]);
    assert_eq!(browser.errors(), [""; 0]);
}
