//! Which of several clusters a job goes to.

use super::clusters::{self, Cluster};
use super::{Daemon, Failure, Given};
use crate::spelling::date;
use muster_model::constraint::Constraint;
use muster_model::{JobRequest, NodeView, Refusal, Submitted};
use muster_wire::{Reply, Request, SubmitRequest};

/// Starts that are this near count as now, so that clocks do not decide between idle clusters.
const NOW_SECONDS: u64 = 5;

impl Daemon {
    /// From then on this talks to the cluster that has the job.
    pub fn submit(&mut self, given: &Given, submit: SubmitRequest) -> Result<Submitted, Failure> {
        let (named, request) = (clusters::chosen(given), Request::Submit(vec![submit]));
        let Request::Submit(only) = &request else { return Err(self.unexpected()) };
        if named.len() > 1 {
            let (up, is_whole) = clusters::reachable(&named)?;
            if depends(&only[0]) && (up.len() > 1 || !is_whole) {
                return Err(needs_one_cluster(&up[0].name));
            }
            self.turn_to(earliest(up, &only[0]))?;
        }
        let mut answer = self.send(&request)?;
        if answer.is_err()
            && named.is_empty()
            && let able @ [_, ..] = &self.others_that_alone_can_meet(&only[0])?[..]
        {
            self.turn_to(earliest(able.into(), &only[0]))?;
            let name = self.chosen.as_ref().map_or("", |cluster| &cluster.name).to_owned();
            answer = self.send(&request)?.map_err(|Refusal { code, detail }| {
                code.because(format!("only cluster {name} has such nodes, and there: {detail}"))
            });
            if answer.is_ok() && !given.has("quiet") {
                super::say(format_args!(
                    "no node here meets the constraint, so the job goes to cluster {name}"
                ));
            }
        }
        answer.map_err(|refusal| Failure::refusal(self.lead, refusal))
    }

    fn send(&mut self, request: &Request) -> Result<Result<Submitted, Refusal>, Failure> {
        let Reply::Submitted(mut answers) = self.call(request)? else { return Err(self.unexpected()) };
        answers.pop().ok_or_else(|| self.unexpected())
    }

    /// Only a job that has been refused comes here, so no other pays for it.
    fn others_that_alone_can_meet(&mut self, submit: &SubmitRequest) -> Result<Vec<Cluster>, Failure> {
        let constraints: Vec<Constraint> =
            parts(submit).filter_map(|part| part.constraint.as_ref()?.parse().ok()).collect();
        let others = if constraints.is_empty() { Vec::new() } else { clusters::joined() };
        let suits = |nodes: &[NodeView]| constraints.iter().all(|constraint| can_meet(constraint, nodes));
        if others.is_empty() || suits(&self.cluster(true)?.nodes) {
            return Ok(Vec::new());
        }
        let up = clusters::reachable(&others).map(|(up, _)| up).unwrap_or_default();
        let views = clusters::ask_each(&up, Request::Cluster { nodes: true });
        let able = up
            .into_iter()
            .zip(views)
            .filter(|(_, view)| matches!(view, Ok(Reply::Cluster(view)) if suits(&view.nodes)));
        let able: Vec<_> = able.map(|(cluster, _)| cluster).collect();
        match able.first() {
            Some(first) if depends(submit) => Err(needs_one_cluster(&first.name)),
            _ => Ok(able),
        }
    }
}

fn parts(submit: &SubmitRequest) -> impl Iterator<Item = &JobRequest> {
    [&submit.job.request].into_iter().chain(&submit.other_parts)
}

fn depends(submit: &SubmitRequest) -> bool {
    parts(submit).any(|part| part.dependencies.is_some())
}

fn needs_one_cluster(example: &str) -> Failure {
    Failure::error("A job with a dependency has to name its cluster")
        .because(format!("each cluster numbers its own jobs; give -M {example} if they are there"))
}

fn can_meet(Constraint { every_node, alternatives, counts }: &Constraint, nodes: &[NodeView]) -> bool {
    let features = nodes.iter().map(|node| &node.hardware.features);
    let eligible = features.filter(|features| every_node.as_ref().is_none_or(|all| all.matches(features)));
    eligible
        .clone()
        .any(|features| alternatives.is_empty() || alternatives.iter().any(|one| one.matches(features)))
        && counts
            .iter()
            .all(|(kind, least)| eligible.clone().filter(|it| kind.matches(it)).count() >= *least as usize)
}

/// Of equals, the first. If none can foresee a start, that one then says why.
fn earliest(mut clusters: Vec<Cluster>, submit: &SubmitRequest) -> Cluster {
    if clusters.len() == 1 {
        return clusters.remove(0);
    }
    let forecasts = clusters::ask_each(
        &clusters,
        Request::Submit(vec![SubmitRequest { test_only: true, ..submit.clone() }]),
    );
    let soonest = date::now().plus_seconds(NOW_SECONDS);
    let start = |reply: &Result<Reply, String>| match reply {
        Ok(Reply::Submitted(answers)) => {
            Some(answers.first()?.as_ref().ok()?.forecast.as_ref()?.start.max(soonest))
        }
        _ => None,
    };
    let best = forecasts.iter().enumerate().filter_map(|(at, reply)| Some((start(reply)?, at))).min();
    clusters.remove(best.map_or(0, |(_, at)| at))
}
