//! Connections as QUIC gives them: in order, but with any delay, and broken at any point. Each end
//! learns of a break in its own time.

use crate::fate::Fault;
use crate::kit::NODES;
use crate::world::{Event, World};
use muster_wire::{FromNode, ToNode};
use std::collections::VecDeque;

/// The longest that an end waits for a peer that has gone.
const TIMEOUT: u64 = 8000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Side {
    Controller,
    Node,
}

#[derive(Clone, Debug)]
pub enum Message {
    Opening,
    Up(FromNode),
    Down(ToNode),
}

#[derive(Default)]
struct End {
    is_closed: bool,
    incoming: VecDeque<Message>,
    /// When the last of those arrives.
    clear_at: u64,
}

pub struct Connection {
    node: usize,
    is_severed: bool,
    ends: [End; 2],
}

impl World {
    /// None if the controller cannot be reached.
    pub fn connect(&mut self, node: usize) -> Option<usize> {
        self.controller.as_ref().filter(|_| self.machines[node].apart_until <= self.fate.now)?;
        self.connections.push(Connection { node, is_severed: false, ends: Default::default() });
        let id = self.connections.len() - 1;
        self.send(id, Message::Opening);
        Some(id)
    }

    pub fn send(&mut self, id: usize, message: Message) {
        let to = if matches!(message, Message::Down(_)) { Side::Node } else { Side::Controller };
        if self.connections[id].is_severed {
            return self.fate.record(Fault::MessageLost);
        }
        let is_late = self.fate.befalls(Fault::MessageLate, 15);
        let delay = self.fate.random.u64(if is_late { 100..6000 } else { 0..3 });
        let end = &mut self.connections[id].ends[to as usize];
        end.clear_at = end.clear_at.max(self.fate.now + delay);
        end.incoming.push_back(message);
        self.fate.at(end.clear_at, Event::Arrives(id, to));
        if self.fate.befalls(Fault::ConnectionBreaks, 30) {
            self.sever(id);
        }
    }

    pub fn arrive(&mut self, id: usize, side: Side) {
        let node = self.connections[id].node;
        if self.machines[node].apart_until > self.fate.now {
            return self.fate.at(self.machines[node].apart_until, Event::Arrives(id, side));
        }
        let end = &mut self.connections[id].ends[side as usize];
        let Some(message) = end.incoming.pop_front() else { return };
        if end.is_closed {
            return self.fate.record(Fault::MessageLost);
        }
        self.fate.log(format_args!("  {} {message:?}", NODES[node]));
        let may_repeat = matches!(
            message,
            Message::Up(FromNode::Reports(_))
                | Message::Down(ToNode::Launch { .. } | ToNode::Orders(_) | ToNode::Step(_))
        );
        let again = (may_repeat && self.fate.befalls(Fault::MessageRepeated, 10)).then(|| message.clone());
        for message in again.into_iter().chain([message]) {
            match message {
                Message::Opening => self.open_session(node, id),
                Message::Up(message) => self.hear_node(node, id, message),
                Message::Down(message) => self.hear_controller(node, id, message),
            }
        }
    }

    /// Of what is on its way, any first part may still arrive.
    pub fn sever(&mut self, id: usize) {
        if std::mem::replace(&mut self.connections[id].is_severed, true) {
            return;
        }
        for side in [Side::Controller, Side::Node] {
            let incoming = &mut self.connections[id].ends[side as usize].incoming;
            let kept = self.fate.random.usize(..=incoming.len());
            incoming.drain(kept..).for_each(|_| self.fate.record(Fault::MessageLost));
            let longest = self.fate.pick(&[5, TIMEOUT]);
            self.fate.within(..longest, Event::NoticesBreak(id, side));
        }
    }

    pub fn hang_up(&mut self, id: usize, side: Side) {
        self.connections[id].ends[side as usize].is_closed = true;
        self.sever(id);
    }

    pub fn hang_up_on_all(&mut self) {
        (0..self.connections.len()).for_each(|id| self.hang_up(id, Side::Controller));
    }

    pub fn notice_break(&mut self, id: usize, side: Side) {
        self.hang_up(id, side);
        match side {
            Side::Controller => self.close_session(self.connections[id].node, id),
            Side::Node => self.lose_controller(self.connections[id].node, id),
        }
    }

    /// Cuts off this node, or the controller from them all.
    pub fn partition(&mut self, node: usize) {
        let (length, is_whole) = (self.fate.outage(), self.fate.one_in(4));
        for node in (0..NODES.len()).filter(|&other| is_whole || other == node) {
            let machine = &mut self.machines[node];
            machine.apart_until = machine.apart_until.max(self.fate.now + length);
            let connection = machine.daemon.as_ref().and_then(|daemon| daemon.connection);
            if let Some(id) = connection.filter(|_| length > TIMEOUT) {
                self.fate.within(..TIMEOUT, Event::TimesOut(id));
            }
        }
    }
}
