//! Sends the mail that `--mail-type` asks for, through a program that takes sendmail's options.

use muster_sdk::hooks::{Event, Hook, Hooks, Job, Outcome, Run};
use muster_sdk::{Manifest, Power, Settings, powers};
use serde::{Deserialize, Serialize};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
struct Mail {
    sendmail: Option<String>,
    /// Added to an address that has none.
    domain: Option<String>,
}

impl Hooks for Mail {
    fn configure(&mut self, settings: &Settings) -> Result<(), String> {
        settings.parse().map(|parsed| *self = parsed)
    }

    fn hooks(&self) -> Vec<Hook> {
        self.sendmail.iter().map(|_| Hook::MailEvents).collect()
    }

    fn event(&mut self, event: Event, job: &Job, run: &Run) -> Result<(), String> {
        let Some(sendmail) = &self.sendmail else { return Ok(()) };
        let asked = job.mail_events();
        let Some(news) = news(event, &asked, job.array_size().is_some()) else { return Ok(()) };
        let recipients = recipients(&job.mail_user().unwrap_or_else(|| job.user()), self.domain.as_deref())?;
        let id = match (run.array_task(), event) {
            (Some((array, _)), Event::ArrayStarted | Event::ArrayEnded(_)) => format!("{array}_*"),
            (Some((array, task)), _) => format!("{array}_{task}"),
            (None, _) => run.id().to_string(),
        };
        let name = job.name().unwrap_or_default();
        // A header holds only printable ASCII, and a name must not begin another.
        let plain: String =
            name.chars().map(|c| if c == ' ' || c.is_ascii_graphic() { c } else { '?' }).take(200).collect();
        let exit = run.exit_code().map(|code| format!("Exit code: {code}\n")).unwrap_or_default();
        let message = format!(
            "To: {}\nSubject: Job {id} ({plain}) {news}\nAuto-Submitted: auto-generated\n\
             Content-Type: text/plain; charset=utf-8\n\n\
             Job: {id}\nName: {name:?}\nCluster: {}\nNodes: {}\nRun time: {} s\n{exit}",
            recipients.join(", "),
            run.cluster(),
            run.node_list(),
            run.elapsed(),
        );
        let arguments: Vec<String> = ["-i".into(), "--".into()].into_iter().chain(recipients).collect();
        powers::run(
            sendmail,
            &arguments,
            &[("PATH".into(), "/usr/sbin:/usr/bin:/bin".into())],
            message.as_bytes(),
        )
        .map(drop)
    }
}

/// What to say of an event, if the user asked to hear of it.
fn news(event: Event, asked: &[String], is_array: bool) -> Option<String> {
    let wants = |name: &str| asked.iter().any(|event| event == name);
    let about_array = matches!(event, Event::ArrayStarted | Event::ArrayEnded(_));
    let about_task = is_array && matches!(event, Event::Started | Event::Ended(_) | Event::Requeued);
    if if wants("array_tasks") { about_array } else { about_task } {
        return None;
    }
    let (wanted, news) = match event {
        Event::Started | Event::ArrayStarted => (wants("begin"), "began".into()),
        Event::Requeued => (wants("requeue"), "was requeued".into()),
        Event::DependencyFailed => (wants("invalid_depend"), "has a dependency that can never be met".into()),
        Event::TimeUsed(percent) => {
            (wants(&format!("time_limit_{percent}")), format!("has used {percent}% of its time"))
        }
        Event::Ended(outcome) | Event::ArrayEnded(outcome) => {
            let (also, news) = match outcome {
                Outcome::Completed => (false, "completed"),
                Outcome::Cancelled => (false, "was cancelled"),
                Outcome::Timeout => (wants("fail") || wants("time_limit"), "reached its time limit"),
                Outcome::Failed => (wants("fail"), "failed"),
                Outcome::NodeFail => (wants("fail"), "lost a node"),
                Outcome::OutOfMemory => (wants("fail"), "ran out of memory"),
                Outcome::Deadline => (wants("fail"), "missed its deadline"),
                Outcome::Preempted => (wants("fail"), "was preempted"),
            };
            (wants("end") || also, news.into())
        }
    };
    wanted.then_some(news)
}

/// Only plain addresses pass: sendmail reads others as options, files or programs.
fn recipients(list: &str, domain: Option<&str>) -> Result<Vec<String>, String> {
    let address = |address: &str| {
        let plain = |c: char| c.is_ascii_alphanumeric() || "@._+-='".contains(c);
        if !address.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            || !address.chars().all(plain)
        {
            return Err(format!("{address:?} is not a mail address"));
        }
        Ok(domain
            .filter(|_| !address.contains('@'))
            .map_or_else(|| address.to_owned(), |domain| format!("{address}@{domain}")))
    };
    list.split(',').map(str::trim).map(address).collect()
}

muster_sdk::export_hooks!(
    Mail::default(),
    Manifest::new().settings(&Mail::default()).ask(Power::Program, "sendmail")
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_cannot_be_an_option_a_program_or_a_header() {
        assert_eq!(
            recipients("ann, bo@lab.example", Some("uni.example")).unwrap(),
            ["ann@uni.example", "bo@lab.example"]
        );
        for bad in ["-oQ/tmp", "|sh", "/etc/passwd", "a@b\nBcc: c@d", ""] {
            assert!(recipients(bad, None).is_err(), "{bad}");
        }
    }

    #[test]
    fn an_array_mails_once_unless_its_tasks_are_asked_for() {
        let (whole, each) = (["end".to_owned()], ["end".to_owned(), "array_tasks".to_owned()]);
        let (task, array) = (Event::Ended(Outcome::Completed), Event::ArrayEnded(Outcome::Completed));
        assert!(news(task, &whole, true).is_none() && news(array, &whole, true).is_some());
        assert!(news(task, &each, true).is_some() && news(array, &each, true).is_none());
    }
}
