//! Bounds the time spent on ignoring case, which no limit on the compiled size does.
//!
//! To ignore case, the translator visits every character of a class, again at each level of brackets. One class as wide
//! as Unicode takes 10 ms, and 1,024 bytes of them would hold up a core for over a second.

use std::convert::Infallible;

use regex_syntax::ast::{self, Ast, ClassSetBinaryOp, ClassSetItem, Flag, GroupKind};
use regex_syntax::hir::translate::Translator;
use regex_syntax::hir::{Class, HirKind};

const ALL_CHARACTERS: usize = char::MAX as usize + 1;
const VISITS_MAX: usize = 2 * ALL_CHARACTERS;

pub fn is_too_slow(source: &str, tree: &Ast) -> bool {
    let Ok(is_too_slow) = ast::visit(tree, Estimate { source, ignores_case: false, depth: 1, visits: 0 });
    is_too_slow
}

/// Counts too many visits rather than too few.
struct Estimate<'a> {
    source: &'a str,
    ignores_case: bool,
    depth: usize,
    visits: usize,
}

impl Estimate<'_> {
    fn add(&mut self, characters: usize, times: usize) {
        self.visits = self.visits.saturating_add(characters * times);
    }

    fn note(&mut self, flags: &ast::Flags) {
        self.ignores_case |= flags.flag_state(Flag::CaseInsensitive) == Some(true);
    }

    fn width(&self, class: &ast::ClassUnicode) -> usize {
        match Translator::new().translate(self.source, &Ast::class_unicode(class.clone())).map(|hir| hir.into_kind()) {
            _ if class.is_negated() => ALL_CHARACTERS,
            Ok(HirKind::Class(Class::Unicode(class))) => class.iter().map(|range| range.len()).sum(),
            _ => 1,
        }
    }
}

impl ast::Visitor for Estimate<'_> {
    type Output = bool;
    type Err = Infallible;

    fn finish(self) -> Result<bool, Infallible> {
        Ok(self.ignores_case && self.visits > VISITS_MAX)
    }

    fn visit_pre(&mut self, tree: &Ast) -> Result<(), Infallible> {
        match tree {
            Ast::Flags(setting) => self.note(&setting.flags),
            Ast::Group(group) => {
                if let GroupKind::NonCapturing(flags) = &group.kind {
                    self.note(flags);
                }
            }
            Ast::ClassUnicode(class) => self.add(self.width(class), 1),
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_pre(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        match item {
            ClassSetItem::Range(range) => self.add(range.end.c as usize - range.start.c as usize, self.depth),
            ClassSetItem::Unicode(class) => self.add(self.width(class), self.depth + 1),
            ClassSetItem::Ascii(class) if class.negated => self.add(ALL_CHARACTERS, self.depth),
            ClassSetItem::Bracketed(class) => {
                self.add(if class.negated { ALL_CHARACTERS } else { 0 }, self.depth);
                self.depth += 1;
            }
            _ => {}
        }
        Ok(())
    }

    fn visit_class_set_item_post(&mut self, item: &ClassSetItem) -> Result<(), Infallible> {
        self.depth -= usize::from(matches!(item, ClassSetItem::Bracketed(_)));
        Ok(())
    }

    fn visit_class_set_binary_op_pre(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        self.depth += 1;
        Ok(())
    }

    fn visit_class_set_binary_op_post(&mut self, _: &ClassSetBinaryOp) -> Result<(), Infallible> {
        self.depth -= 1;
        Ok(())
    }
}
