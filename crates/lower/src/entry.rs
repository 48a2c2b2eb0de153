//! Lowers a library's entry function, and says how its arguments and results meet the computation's.

use rustc_hash::FxHashMap;
use xlarun_graph::{Function, Library, Node, Placement, Source};
use xlarun_hlo::{DType, Literal, TensorType, Value};
use xlarun_proto::Status;
use xlarun_proto::tensorflow::DataType;

use crate::constants::{Constancy, Facts, Origin};
use crate::frame::{Cell, Input, Lowering, Result, Stop, unsupported};
use crate::item::{Item, List, Symbol, Tree};
use crate::{
    Advance, Argument, Kernels, Linkage, Lowered, Options, Outcome, Output, Parameter, Refusal, Refused,
    dtype,
};

/// The most elements of an integer argument that is taken to hold sizes.
const MAX_SIZES: usize = 8;

/// `values` holds the contents of each tensor argument of at most `MAX_CONSTANT_ELEMENTS`.
pub fn lower(
    library: &Library,
    kernels: &dyn Kernels,
    arguments: &[Argument],
    values: &[Option<Literal>],
    options: Options,
) -> std::result::Result<Outcome, Status> {
    let start = |allows_masks| Lowering {
        library,
        kernels,
        options,
        arguments,
        argument_values: values,
        by_value: Default::default(),
        symbols: Default::default(),
        frames: Vec::new(),
        frames_made: 0,
        initial: Default::default(),
        path: Vec::new(),
        nodes_lowered: 0,
        streams: Vec::new(),
        reports: Vec::new(),
        refusals: Vec::new(),
        borrowed: Vec::new(),
        allows_masks,
        masks: Vec::new(),
        counted_shapes: Default::default(),
        memo: Default::default(),
    };
    let has_masks = library.functions().flat_map(|function| &function.nodes).any(|node| node.op() == "Where");
    match lower_entry(start(has_masks))? {
        Outcome::Refused(_) if has_masks => lower_entry(start(false)),
        outcome => Ok(outcome),
    }
}

fn lower_entry(mut lowering: Lowering) -> std::result::Result<Outcome, Status> {
    lowering.open(false);
    let function = lowering.library.entry();
    let items: Vec<_> = (0..lowering.arguments.len()).map(|index| lowering.argument(index)).collect();
    let mut walked = match lowering.walk(function, &items) {
        Ok(walked) => walked,
        Err(stop) => {
            let reason =
                if let Stop::Refused(reason) = stop { reason } else { Status::internal("lowering failed") };
            let refusal = Refusal {
                function: function.name().into(),
                node: String::new(),
                op: "the function".into(),
                reason,
            };
            let placements = vec![Placement::Executor; function.nodes.len()];
            return Ok(Outcome::Refused(Refused {
                placements,
                refusals: vec![refusal],
                by_value: Vec::new(),
            }));
        }
    };
    let (mut results, mut outputs) = (Results::default(), Vec::new());
    let empty_list = Tree::List(Box::new(List {
        dtype: Some(DType::F32),
        capacity: 0,
        length: None,
        elements: Tree::Absent,
    }));
    for (item, source) in walked.results.iter().zip(&function.results) {
        let Some(mut item) = item.as_ref() else { continue };
        let (data_type, producer) = (function.dtype(*source), producer(function, source));
        // TensorFlow's own placeholder for a list is a variant on which a tape's ZerosLike fails.
        if data_type == DataType::DtVariant && producer.is_some_and(|node| node.op() == "FakeParam") {
            item = &empty_list;
        }
        match (lowering.output(item, &items, data_type, &mut results), source.node().zip(producer)) {
            (Ok(output), _) => outputs.push(output),
            (Err(stop), Some((node, producer))) => {
                walked.placements[node] = lowering.refuse(function, producer, stop)
            }
            (Err(_), None) => return Err(Status::internal("an argument cannot be returned")),
        }
    }
    if walked.is_whole() {
        return lowering.finish(outputs, results.values).map(|lowered| Outcome::Lowered(Box::new(lowered)));
    }
    let mut seen = rustc_hash::FxHashSet::default();
    lowering.refusals.retain(|refusal| seen.insert((refusal.function.clone(), refusal.node.clone())));
    let by_value = lowering.by_value.into_iter().collect();
    Ok(Outcome::Refused(Refused { placements: walked.placements, refusals: lowering.refusals, by_value }))
}

/// The node that makes a value, before any `Identity` that passes it on.
fn producer<'f>(function: &'f Function, source: &Source) -> Option<&'f Node> {
    let mut node = &function.nodes[source.node()?];
    while let ("Identity", [Source::Output { node: before, .. }]) = (node.op(), &node.inputs[..]) {
        node = &function.nodes[*before];
    }
    Some(node)
}

#[derive(Default)]
struct Results {
    values: Vec<Value>,
    positions: FxHashMap<Value, usize>,
}

impl Results {
    fn add(&mut self, value: Value) -> usize {
        *self.positions.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() - 1
        })
    }
}

impl Lowering<'_> {
    fn argument(&mut self, index: usize) -> Item {
        let mut symbol =
            |ty: TensorType, constancy| self.symbols.push(Facts::new(ty, Origin::Argument(index), constancy));
        match &self.arguments[index] {
            Argument::Tensor(ty) => {
                let constancy = match self.argument_values[index] {
                    Some(_) if !ty.dtype.real().is_float() && ty.elements() <= MAX_SIZES => Constancy::Sizes,
                    Some(_) => Constancy::Data,
                    None => Constancy::Runtime,
                };
                Tree::Tensor(symbol(ty.clone(), constancy))
            }
            Argument::Variable(ty) => {
                let value = self.symbols.push(Facts::new(
                    ty.clone(),
                    Origin::Initial(Parameter::Argument(index)),
                    Constancy::Runtime,
                ));
                self.initial.insert(Cell::Variable(index), value);
                Tree::Variable(index)
            }
            &Argument::Alias(first) => Tree::Variable(first),
            &Argument::List { dtype, length, ref element } => {
                let stacked = |dims: &Vec<usize>| {
                    symbol(TensorType::new(dtype, [&[length], &dims[..]].concat()), Constancy::Runtime)
                };
                let elements = element.as_ref().map(stacked).map_or(Tree::Absent, Tree::Tensor);
                Tree::List(Box::new(List { dtype: Some(dtype), capacity: length, length: None, elements }))
            }
            Argument::Uninitialized | Argument::Opaque => Tree::Opaque(index),
        }
    }

    fn output(
        &mut self,
        item: &Item,
        arguments: &[Item],
        data_type: DataType,
        results: &mut Results,
    ) -> Result<Output> {
        let builder = self.builder();
        match item {
            &Tree::Variable(index) | &Tree::Opaque(index) => Ok(Output::Argument(index)),
            &Tree::Tensor(symbol) => Ok(match self.symbols[symbol].origin.clone() {
                Origin::Argument(index) if arguments[index] == *item => Output::Argument(index),
                Origin::Initial(Parameter::Argument(index))
                    if self.read(Cell::Variable(index)) == Some(symbol) =>
                {
                    Output::Variable(index)
                }
                _ => Output::Result(results.add(self.value(symbol))),
            }),
            Tree::List(_) if let Some(index) = arguments.iter().position(|argument| argument == item) => {
                Ok(Output::Argument(index))
            }
            Tree::Pile(pile) => {
                let element = pile.element_type().unwrap_or(TensorType::scalar(pile.dtype));
                Ok(Output::Pile { top: results.add(self.value(pile.top)), element })
            }
            Tree::List(list) => {
                let rows = |element: &TensorType| {
                    TensorType::new(element.dtype, [&[list.capacity], &element.dims[..]].concat())
                };
                let ty = match (&list.elements, list.dtype) {
                    (&Tree::Tensor(symbol), _) => self.ty(symbol).clone(),
                    (Tree::Repeated(literal), _) => rows(&literal.ty),
                    (Tree::Absent, Some(dtype)) if list.capacity == 0 => TensorType::new(dtype, [0]),
                    _ => {
                        return unsupported(
                            "its list is returned, and does not hold tensors of a known shape",
                        );
                    }
                };
                let layout = List {
                    dtype: list.dtype,
                    capacity: list.capacity,
                    length: Some(TensorType::scalar(DType::S32)),
                    elements: Tree::Tensor(ty),
                };
                let mut values = Vec::new();
                self.flatten(item, &Tree::List(Box::new(layout)), &mut values);
                Ok(Output::List { length: results.add(values[0]), elements: results.add(values[1]) })
            }
            Tree::Absent if let Some(dtype) = dtype(data_type) => {
                Ok(Output::Result(results.add(builder.borrow_mut().scalar(dtype, 0.0))))
            }
            _ => unsupported("its output is returned, and is not a tensor of numbers"),
        }
    }

    fn finish(
        mut self,
        outputs: Vec<Output>,
        mut results: Vec<Value>,
    ) -> std::result::Result<Lowered, Status> {
        let (mut updates, mut status) = (Vec::new(), None);
        for (cell, symbol) in self.frames[0].written.clone() {
            match cell {
                _ if self.initial.get(&cell) == Some(&symbol) => continue,
                Cell::Variable(argument) => updates.push((argument, results.len())),
                Cell::Stream(stream) => self.streams[stream].advance = Advance::To(results.len()),
                Cell::Failure => status = Some(results.len()),
            }
            results.push(self.value(symbol));
        }
        let frame = self.frames.swap_remove(0);
        let parameter = |symbol: Symbol| match self.symbols[symbol].origin.clone() {
            Origin::Argument(index) => Some(Parameter::Argument(index)),
            Origin::Initial(parameter) => Some(parameter),
            _ => None,
        };
        let parameters = frame
            .inputs
            .iter()
            .map(|input| if let &Input::Captured(symbol) = input { parameter(symbol) } else { None });
        let parameters: Vec<_> = parameters
            .collect::<Option<_>>()
            .ok_or_else(|| Status::internal("a value escaped from its region"))?;
        let computation =
            xlarun_hlo::passes::rewrite(&frame.builder.take().finish(results)?, &mut |_, _, _| None)?;
        let linkage = Linkage {
            parameters: parameters.into_iter().zip(computation.types(computation.parameters())).collect(),
            results: computation.types(computation.results()),
            outputs,
            updates,
            streams: self.streams,
            reports: self.reports,
            status,
            by_value: self.by_value.into_iter().collect(),
        };
        Ok(Lowered { computation, linkage, borrowed: self.borrowed })
    }
}
